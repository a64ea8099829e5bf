#!/usr/bin/env python3
"""Writes `node TAB 1` for each node."""

import sys
from itertools import groupby


def main() -> None:
    for node, _ in groupby(line[: line.index(b"\t")] for line in sys.stdin.buffer):
        sys.stdout.buffer.write(node + b"\t1\n")


if __name__ == "__main__":
    main()
