#!/usr/bin/env python3
"""Writes each node's edges on one line: `node TAB target length target length ...`."""

import sys
from itertools import groupby
from operator import itemgetter


def main() -> None:
    write = sys.stdout.buffer.write
    records = (line[:-1].split(b"\t") for line in sys.stdin.buffer)
    for node, edges in groupby(records, itemgetter(0)):
        write(b"%b\t%b\n" % (node, b" ".join(map(itemgetter(1), edges))))


if __name__ == "__main__":
    main()
