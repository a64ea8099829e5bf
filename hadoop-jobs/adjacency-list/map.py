#!/usr/bin/env python3
"""Writes `node TAB targets TAB sources` for one batch of edges at a time."""

import gc
import sys
from collections import defaultdict

BATCH_BYTES = 8 << 20


def main() -> None:
    gc.disable()  # Nothing here makes a cycle, and looking for them costs much of the time.
    write = sys.stdout.buffer.write
    while lines := sys.stdin.buffer.readlines(BATCH_BYTES):
        neighbours: dict[bytes, tuple[list[bytes], list[bytes]]] = defaultdict(lambda: ([], []))
        for line in lines:
            edge = line.split()
            if edge and not line.startswith(b"#"):
                source, target = edge
                neighbours[source][0].append(target)
                neighbours[target][1].append(source)
        for node, (targets, sources) in neighbours.items():
            forward, reverse = b" ".join(sorted(set(targets))), b" ".join(sorted(set(sources)))
            write(b"%b\t%b\t%b\n" % (node, forward, reverse))


if __name__ == "__main__":
    main()
