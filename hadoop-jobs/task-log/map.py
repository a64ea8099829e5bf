#!/usr/bin/env python3
"""Writes each task's runs, its successes, and their total execution and wait time."""

import gc
import sys

MAX_TASKS = 500_000


def flush(tasks: "dict[bytes, list[int]]") -> None:
    write = sys.stdout.buffer.write
    for task, (runs, successes, execution, wait) in tasks.items():
        write(b"%b\t%d\t%d\t%d\t%d\n" % (task, runs, successes, execution, wait))
    tasks.clear()


def main() -> None:
    gc.disable()  # Nothing here makes a cycle, and looking for them costs much of the time.
    tasks: dict[bytes, list[int]] = {}
    for line in sys.stdin.buffer:
        if line.isspace():
            continue
        task, status, execution, _, _, _, wait, _ = line.split(b"\t")
        totals = tasks.get(task)
        if totals is None:
            if len(tasks) == MAX_TASKS:
                flush(tasks)
            totals = tasks[task] = [0, 0, 0, 0]
        totals[0] += 1
        if status == b"Success":
            totals[1] += 1
            totals[2] += int(execution)
            totals[3] += int(wait)
    flush(tasks)


if __name__ == "__main__":
    main()
