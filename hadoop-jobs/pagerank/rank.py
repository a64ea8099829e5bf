#!/usr/bin/env python3
"""One round of PageRank. Reads `node TAB rank TAB source TAB target TAB degree`, by target.

The rank that dead ends hold is shared among all nodes; its sum reaches the next round as a
counter. The first round only counts the nodes, and leaves every rank at 1.
"""

import os
import sys
from collections import Counter
from collections.abc import Iterator

# Counters are whole numbers.
UNITS = 10**15


def last_count(name: str) -> int:
    return int(os.environ.get(f"ECMR_COUNTER_pagerank_{name}", "0"))


def nodes() -> "Iterator[tuple[bytes, float, float, bool]]":
    """Each node, its rank, the rank that flows to it, and whether it is a dead end."""
    current, own, inflow, is_dead_end = b"", 0.0, 0.0, False
    for line in sys.stdin.buffer:
        _, rank, _, target, degree = line.split()
        if target != current:
            if current:
                yield current, own, inflow, is_dead_end
            current, inflow = target, 0.0
        if degree.isdigit():
            inflow += float(rank) / int(degree)
        else:
            own, is_dead_end = float(rank), degree == b"dead-end"
    if current:
        yield current, own, inflow, is_dead_end


def count_nodes(counts: "Counter[str]") -> None:
    for node, _, _, is_dead_end in nodes():
        sys.stdout.buffer.write(node + b"\t1\n")
        counts.update(nodes=1, unsettled=1, dead_ends=int(is_dead_end))


def pass_on_ranks(counts: "Counter[str]", *, from_ones: bool) -> None:
    damping, tolerance = float(os.environ["DAMPING"]), float(os.environ["TOLERANCE"])
    total = max(last_count("nodes"), 1)
    scale = 1 / total if from_ones else 1
    stranded = last_count("dead_ends") / total if from_ones else last_count("stranded") / UNITS
    base = (1 - damping + damping * stranded) / total
    write = sys.stdout.buffer.write
    seen, unsettled, stranded = 0, 0, 0.0
    for node, own, inflow, is_dead_end in nodes():
        rank = base + damping * inflow * scale
        write(b"%b\t%.10g\n" % (node, rank))
        seen += 1
        unsettled += abs(rank - own * scale) > tolerance * rank
        stranded += rank * is_dead_end
    counts.update(nodes=seen, unsettled=unsettled, stranded=round(stranded * UNITS))


def main() -> None:
    counts: Counter[str] = Counter(unsettled=0)
    if (this_round := int(os.environ["ECMR_ROUND"])) == 1:
        count_nodes(counts)
    else:
        pass_on_ranks(counts, from_ones=this_round == 2)
    for name, count in counts.items():
        print(f"reporter:counter:pagerank,{name},{count}", file=sys.stderr)


if __name__ == "__main__":
    main()
