#!/usr/bin/env python3
"""Counts a pattern in each stretch of a sequence that lies in this split.

Writes `place TAB pattern TAB >name TAB matches TAB first bases TAB last bases`. The place sorts in
the order of the input. A stretch that carries on from the split before has no `>name`.
"""

import os
import re
import sys

HEADER = re.compile(rb"(>\S*).*")


def occurrences(pattern: bytes, bases: bytes) -> int:
    found, place = 0, bases.find(pattern)
    while place >= 0:
        found, place = found + 1, bases.find(pattern, place + 1)
    return found


def last(bases: bytes, count: int) -> bytes:
    return bases[max(len(bases) - count, 0) :]


def main() -> None:
    pattern = os.fsencode(sys.argv[1]).upper()
    overlap = len(pattern) - 1
    # Hadoop names its variables in lower case. A file's splits are numbered one after the other.
    task = int(os.environ["mapreduce_task_partition"])  # noqa: SIM112
    starts_file = os.environ["mapreduce_map_input_start"] == "0"  # noqa: SIM112
    stretch, name, matches, head, tail = 0, b">" if starts_file else b"", 0, b"", b""

    def finish() -> None:
        if head or matches or name:
            record = (task, stretch, pattern, name, matches, head, tail)
            sys.stdout.buffer.write(b"%010d.%010d\t%b\t%b\t%d\t%b\t%b\n" % record)

    while text := sys.stdin.buffer.read(1 << 20) + sys.stdin.buffer.readline():
        for number, piece in enumerate(HEADER.split(text) if b">" in text else [text]):
            if number % 2:
                finish()
                stretch, name, matches, head, tail = stretch + 1, piece, 0, b"", b""
                continue
            bases = piece.translate(None, b" \t\r\n").upper()
            matches += occurrences(pattern, tail + bases)
            head, tail = (head + bases[:overlap])[:overlap], last(tail + bases, overlap)
    finish()


if __name__ == "__main__":
    main()
