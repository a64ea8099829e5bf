#!/usr/bin/env python3
"""Reads an employee joined with a rate, which comes last; writes `id TAB name TAB new salary`."""

import sys
from decimal import Decimal


def main() -> None:
    write = sys.stdout.buffer.write
    for line in sys.stdin.buffer:
        number, name, _, salary, *_, rate = line.split(b"\t")
        raised = Decimal(salary.decode()) * Decimal(rate.decode())
        write(b"%b\t%b\t%b\n" % (number, name, f"{raised:.2f}".encode()))


if __name__ == "__main__":
    main()
