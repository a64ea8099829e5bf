#!/usr/bin/env python3
"""Merges each node's forward and reverse lists. Serves as combiner and reducer."""

import sys


def merged(node: bytes, lines: "list[bytes]") -> bytes:
    targets, sources = set(), set()
    for line in lines:
        _, forward, reverse = line.split(b"\t")
        targets.update(forward.split())
        sources.update(reverse.split())
    return b"%b\t%b\t%b\n" % (node, b" ".join(sorted(targets)), b" ".join(sorted(sources)))


def main() -> None:
    write = sys.stdout.buffer.write
    current, lines = b"", [b""]
    for line in sys.stdin.buffer:
        node = line[: line.index(b"\t")]
        if node == current:
            lines.append(line)
            continue
        # Every list arrives sorted, so a node's only line is finished already.
        write(lines[0] if len(lines) == 1 else merged(current, lines))
        current, lines = node, [line]
    write(lines[0] if len(lines) == 1 else merged(current, lines))


if __name__ == "__main__":
    main()
