"""Knows the tables whose log, and not their folder, says which Parquet files and rows count."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath

from ecmr.errors import BadRequestError, ForbiddenError, StorageError
from ecmr_agent.storage.base import Storage

_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def check_have_no_log(storage: Storage, paths: Iterable[str]) -> None:
    # One partition, such as `day=1`, stands for its thousands of siblings.
    examples = {re.sub(r"=[^/]*", "=", posixpath.dirname(path)): path for path in paths}
    above = {one: path for path in examples.values() for one in PurePosixPath(path).parents[:-1]}
    for folder, path in above.items():
        # Folders further up may be closed to the job's user.
        with suppress(ForbiddenError, StorageError, PermissionError):
            if kind := _kind_of(storage, folder):
                raise BadRequestError(
                    f"{storage.uri(path)} is part of a table of {kind}, whose files also hold "
                    "deleted and replaced rows; export the table as plain Parquet"
                )


def _kind_of(storage: Storage, folder: PurePosixPath) -> str | None:
    for name, kind in _LOGS.items():
        if storage.stat(str(folder / name)):
            return kind
    beside = storage.stat(str(folder.with_name("metadata"))) if folder.name == "data" else None
    names = (
        [entry.name for entry in storage.entries(beside.path)]
        if beside and beside.is_folder
        else []
    )
    return "Iceberg" if any(name.endswith(".metadata.json") for name in names) else None
