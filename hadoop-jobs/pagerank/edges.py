#!/usr/bin/env python3
"""Writes `source TAB target` for each edge, and each target alone, as it may have no edges."""

import sys

BATCH_BYTES = 8 << 20


def main() -> None:
    write = sys.stdout.buffer.write
    while lines := sys.stdin.buffer.readlines(BATCH_BYTES):
        targets = set()
        for line in lines:
            edge = line.split()
            if edge and not line.startswith(b"#"):
                source, target = edge
                targets.add(target)
                write(b"%b\t%b\n" % (source, target))
        write(b"".join([b"%b\t\n" % target for target in targets]))


if __name__ == "__main__":
    main()
