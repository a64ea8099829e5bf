#!/usr/bin/env python3
"""Reads `salary TAB method TAB`; writes `method TAB total`, the cheapest first."""

import sys
from collections import defaultdict
from decimal import Decimal


def main() -> None:
    totals: dict[str, Decimal] = defaultdict(Decimal)
    for line in sys.stdin:
        salary, method = line.split()
        totals[method] += Decimal(salary)
    for method in sorted(totals, key=totals.__getitem__):
        print(method, totals[method], sep="\t")


if __name__ == "__main__":
    main()
