#!/usr/bin/env python3
"""Adds up the counts of each word. Serves as combiner and reducer."""

import sys


def main() -> None:
    write = sys.stdout.buffer.write
    current, total = None, 0
    for line in sys.stdin.buffer:
        word, _, count = line.partition(b"\t")
        if word == current:
            total += int(count)
            continue
        if current is not None:
            write(b"%b\t%d\n" % (current, total))
        current, total = word, int(count)
    if current is not None:
        write(b"%b\t%d\n" % (current, total))


if __name__ == "__main__":
    main()
