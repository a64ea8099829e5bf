"""Which of this site's files are hot: read by 3 of its last 5 jobs."""

from collections.abc import Iterable
from pathlib import Path

import xxhash
from pydantic import BaseModel

from ecmr_agent.hot_data.json_file import JsonFile

JOBS_REMEMBERED = 5
JOBS_TO_BE_HOT = 3


class _History(BaseModel):
    jobs: dict[str, set[int]] = {}
    """The hashes of each job's input paths, the oldest job first."""


class Usage:
    def __init__(self, path: Path) -> None:
        self._file = JsonFile(path, _History)

    @property
    def recent_jobs(self) -> list[str]:
        return list(self._file.content.jobs)

    def note(self, job: str, paths: Iterable[str]) -> None:
        with self._file.changing() as history:
            jobs = history.jobs | {job: set(map(path_hash, paths))}
            history.jobs = dict(list(jobs.items())[-JOBS_REMEMBERED:])

    def is_hot(self, path: str) -> bool:
        wanted = path_hash(path)
        return sum(wanted in read for read in self._file.content.jobs.values()) >= JOBS_TO_BE_HOT


def path_hash(path: str) -> int:
    return xxhash.xxh3_64_intdigest(path.encode())
