#!/usr/bin/env python3
"""Writes `source TAB target TAB the source's degree` for each distinct edge.

Each node also gets a link to itself that passes on no rank, so that it is in every round's join.
In place of a degree it has `own`, or `dead-end` if the node has no edges.
"""

import sys
from itertools import groupby
from operator import itemgetter


def main() -> None:
    write = sys.stdout.buffer.write
    records = (line[:-1].split(b"\t") for line in sys.stdin.buffer)
    for node, edges in groupby(records, itemgetter(0)):
        targets = sorted(set(map(itemgetter(1), edges)) - {b""})
        write(b"%b\t%b\t%b\n" % (node, node, b"own" if targets else b"dead-end"))
        for target in targets:
            write(b"%b\t%b\t%d\n" % (node, target, len(targets)))


if __name__ == "__main__":
    main()
