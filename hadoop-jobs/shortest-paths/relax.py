#!/usr/bin/env python3
"""One round of Bellman-Ford. A node that comes nearer offers its neighbours a path through it.

For each node it reads `node TAB known TAB distance`, any offers as `node TAB known TAB ?distance`,
and last `node TAB lists TAB edges`. The round that makes no offer leaves only distances.
"""

import sys
from math import inf


def main() -> None:
    write = sys.stdout.buffer.write
    current, known, offered, offers = b"", inf, inf, 0
    for line in sys.stdin.buffer:
        node, source, value = line.split(b"\t")
        if node != current:
            if known < inf or offered < inf:
                write(b"%b\t%d\n" % (current, known if known < offered else offered))
            current, known, offered = node, inf, inf
        if source == b"lists":
            if offered < known:
                edges = value.split()
                for place in range(0, len(edges), 2):
                    write(b"%b\t?%d\n" % (edges[place], offered + int(edges[place + 1])))
                offers += len(edges) // 2
        elif value.startswith(b"?"):
            offered = min(offered, int(value[1:]))
        else:
            known = int(value)
    if min(known, offered) < inf:
        write(b"%b\t%d\n" % (current, min(known, offered)))
    print(f"reporter:counter:paths,offers,{offers}", file=sys.stderr)


if __name__ == "__main__":
    main()
