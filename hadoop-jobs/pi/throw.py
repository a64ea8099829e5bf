#!/usr/bin/env python3
"""Writes `points inside the circle TAB all points`, with the task's number as the seed."""

import os
import random
from math import hypot


def main() -> None:
    points = int(os.environ["POINTS_PER_TASK"])
    # Hadoop names its variables in lower case.
    draw = random.Random(int(os.environ["mapreduce_task_partition"])).random  # noqa: SIM112
    print(sum(hypot(draw(), draw()) < 1 for _ in range(points)), points, sep="\t")


if __name__ == "__main__":
    main()
