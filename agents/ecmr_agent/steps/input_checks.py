"""Checks that a step's input files are as they were listed, with few requests to storage."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ecmr.errors import StorageError
from ecmr_agent.parallel import in_parallel
from ecmr_agent.stop import Stop
from ecmr_agent.storage.base import Entry, Storage
from ecmr_agent.storage.listing import InputFile, check_unchanged, is_unchanged

# One request lists a thousand files, but the folder may hold many that the step does not read.
FILES_WORTH_LISTING = 200
FILES_PER_THREAD = 16
MAX_THREADS = 16


def check_all_unchanged(storage: Storage, files: Sequence[InputFile], stop: Stop) -> None:
    listed: dict[str, Entry] = {}
    for folder, count in Counter(posixpath.dirname(file.path) for file in files).items():
        if count >= FILES_WORTH_LISTING:
            stop.check()
            with suppress(StorageError, OSError):  # Each file's own check then names the cause.
                listed |= {entry.path: entry for entry in storage.entries(folder)}
    due = [file for file in files if not is_unchanged(file, listed.get(file.path))]
    in_parallel(partial(check_unchanged, storage), due, threads_to_check(len(due)), stop)


def threads_to_check(files: int) -> int:
    return max(min(files // FILES_PER_THREAD, MAX_THREADS), 1)
