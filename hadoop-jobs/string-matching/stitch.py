#!/usr/bin/env python3
"""Adds up each sequence's matches, and those that straddle two or more splits."""

import sys

from search import last, occurrences


def report(pattern: bytes, name: bytes, matches: int) -> None:
    if matches:
        sys.stdout.buffer.write(b"%b\t%b\t%d\n" % (pattern, name[1:], matches))


def main() -> None:
    sequences: dict[bytes, tuple[bytes, bytes, int, bytes]] = {}
    for line in sys.stdin.buffer:
        _, source, pattern, new_name, count, head, tail = line[:-1].split(b"\t")
        _, name, matches, before = sequences.get(source, (pattern, b"", 0, b""))
        if new_name:
            report(pattern, name, matches)
            name, matches, before = new_name, 0, b""
        # Both ends are shorter than the pattern, so any match in them straddles the cut.
        matches += int(count) + occurrences(pattern, before + head)
        sequences[source] = pattern, name, matches, last(before + tail, len(pattern) - 1)
    for pattern, name, matches, _ in sequences.values():
        report(pattern, name, matches)


if __name__ == "__main__":
    main()
