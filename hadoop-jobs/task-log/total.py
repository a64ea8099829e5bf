#!/usr/bin/env python3
"""Adds up each task's totals, as the combiner; with --means it divides them too, as the reducer.

Only sums of whole numbers travel, so the means do not depend on how the runs were grouped.
"""

import sys
from collections.abc import Iterator


def totals() -> "Iterator[tuple[bytes, int, int, int, int]]":
    current = None
    runs = successes = execution = wait = 0
    for line in sys.stdin.buffer:
        task, more_runs, more_successes, more_execution, more_wait = line.split(b"\t")
        if task != current:
            if current is not None:
                yield current, runs, successes, execution, wait
            current = task
            runs = successes = execution = wait = 0
        runs += int(more_runs)
        successes += int(more_successes)
        execution += int(more_execution)
        wait += int(more_wait)
    if current is not None:
        yield current, runs, successes, execution, wait


def main() -> None:
    write = sys.stdout.buffer.write
    if sys.argv[1:] != ["--means"]:
        for row in totals():
            write(b"%b\t%d\t%d\t%d\t%d\n" % row)
        return
    for task, runs, successes, execution, wait in totals():
        if successes:
            write(b"%b\t%d\t%.3f\t%.3f\n" % (task, runs, execution / successes, wait / successes))
        else:
            write(b"%b\t%d\t-\t-\n" % (task, runs))


if __name__ == "__main__":
    main()
