#!/usr/bin/env python3
"""Merges each word's lists of documents. Serves as combiner and reducer."""

import sys


def merged(word: bytes, lines: "list[bytes]") -> bytes:
    documents = set()
    for line in lines:
        documents.update(line[len(word) + 1 : -1].split(b"\t"))
    return b"%b\t%b\n" % (word, b"\t".join(sorted(documents)))


def main() -> None:
    write = sys.stdout.buffer.write
    current, lines = b"", [b""]
    for line in sys.stdin.buffer:
        word = line[: line.index(b"\t")]
        if word == current:
            lines.append(line)
            continue
        # Every list arrives sorted, so a word's only line is finished already.
        write(lines[0] if len(lines) == 1 else merged(current, lines))
        current, lines = word, [line]
    write(lines[0] if len(lines) == 1 else merged(current, lines))


if __name__ == "__main__":
    main()
