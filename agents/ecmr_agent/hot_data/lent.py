"""Which of this site's splits it has offered to other sites to keep."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from ecmr_agent.hot_data.json_file import JsonFile
from ecmr_agent.hot_data.usage import path_hash
from ecmr_agent.storage.split_table import Split, SplitTable

MAX_LENT = 10_000


class _Index(BaseModel):
    versions: dict[str, int] = {}
    """The hash of each split's path, by the split's version, the least recently sent first."""


class Lent:
    """These splits are the only ones that a listing names, so that the planner can use copies."""

    def __init__(self, path: Path) -> None:
        self._file = JsonFile(path, _Index)

    def note(self, splits: Sequence[Split]) -> None:
        if sent := {split.version: path_hash(split.file.path) for split in splits}:
            with self._file.changing() as index:
                earlier = [entry for entry in index.versions.items() if entry[0] not in sent]
                index.versions = dict([*earlier, *sent.items()][-MAX_LENT:])

    def versions(self, table: SplitTable) -> dict[int, str]:
        """Returns the version of each of a table's splits that was lent, by its position."""
        lent = self._file.content.versions
        paths = set(lent.values())
        return {
            split.position: split.version
            for index, file in enumerate(table.files)
            if path_hash(file.path) in paths
            for split in table.splits_of(index)
            if split.version in lent
        }
