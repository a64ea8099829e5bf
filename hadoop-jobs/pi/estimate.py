#!/usr/bin/env python3
"""Writes `estimate TAB points`."""

import sys


def main() -> None:
    inside = points = 0
    for line in sys.stdin:
        hits, throws = line.split()
        inside += int(hits)
        points += int(throws)
    print(4 * inside / points, points, sep="\t")


if __name__ == "__main__":
    main()
