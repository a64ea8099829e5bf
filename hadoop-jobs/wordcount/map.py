#!/usr/bin/env python3
"""Writes `word TAB count`, counting in memory until it holds too many words."""

import sys
from collections import Counter

MAX_WORDS = 500_000


def flush(counts: "Counter[bytes]") -> None:
    sys.stdout.buffer.write(b"".join([b"%b\t%d\n" % pair for pair in counts.items()]))
    counts.clear()


def main() -> None:
    counts: Counter[bytes] = Counter()
    while text := sys.stdin.buffer.read(1 << 16) + sys.stdin.buffer.readline():
        counts.update(text.split())
        if len(counts) > MAX_WORDS:
            flush(counts)
    flush(counts)


if __name__ == "__main__":
    main()
