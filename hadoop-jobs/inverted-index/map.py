#!/usr/bin/env python3
"""Writes each word with the sorted documents that hold it, for one batch of lines at a time."""

import gc
import sys
from collections import defaultdict

BATCH_BYTES = 16 << 20


def index(lines: "list[bytes]") -> "dict[bytes, list[bytes]]":
    texts = defaultdict(list)
    for line in lines:
        document, _, text = line.partition(b"\t")
        texts[document].append(text)
    documents = defaultdict(list)
    for document in sorted(texts):
        for word in set(b"".join(texts[document]).split()):
            documents[word].append(document)
    return documents


def main() -> None:
    gc.disable()  # Nothing here makes a cycle, and looking for them costs much of the time.
    write = sys.stdout.buffer.write
    while lines := sys.stdin.buffer.readlines(BATCH_BYTES):
        for word, documents in index(lines).items():
            write(b"%b\t%b\n" % (word, b"\t".join(documents)))


if __name__ == "__main__":
    main()
