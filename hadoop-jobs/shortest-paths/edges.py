#!/usr/bin/env python3
"""Writes `source TAB target length` for each edge."""

import sys


def main() -> None:
    write = sys.stdout.buffer.write
    for line in sys.stdin.buffer:
        edge = line.split()
        if edge and not line.startswith(b"#"):
            source, target, length = edge if len(edge) > 2 else [*edge, b"1"]
            if not length.isdigit():
                sys.exit(f"a length must be a whole number, 0 or more: {line!r}")
            write(b"%b\t%b %b\n" % (source, target, length))


if __name__ == "__main__":
    main()
