"""Other sites' hot splits, kept here after the job that moved them."""

import logging
from collections.abc import Callable, Collection
from pathlib import Path

from pydantic import BaseModel

from ecmr.errors import StorageError
from ecmr_agent.hot_data.ledger import Ledger
from ecmr_agent.storage.base import Storage

log = logging.getLogger(__name__)


class _Copy(BaseModel):
    key: str
    folder: str
    """Each Hadoop user has copies of their own."""
    submitter: str
    size: int
    last_job: str
    offered_to: set[str] = set()
    """The jobs that may be planned around it. It is not deleted while one of them runs."""


class _Index(BaseModel):
    copies: dict[str, _Copy] = {}
    """By path, the least recently used first."""


class Copies:
    def __init__(self, path: Path, quota: int) -> None:
        self._ledger = Ledger(path, _Index)
        self._quota = quota

    def offer(
        self,
        storage: Storage,
        job: str,
        folder: str,
        recent_jobs: Collection[str],
        is_running: Callable[[str], bool],
    ) -> list[str]:
        """Releases the copies that are unused or over the quota, and names those left."""
        offered, room = [], self._quota
        with self._ledger.changing() as index:
            for path, copy in reversed(list(index.copies.items())):
                own = storage.for_user(copy.submitter)
                copy.offered_to = set(filter(is_running, copy.offered_to))
                is_wanted = copy.last_job in recent_jobs and copy.size <= room
                try:
                    if is_wanted and (entry := own.stat(path)) and entry.size == copy.size:
                        room -= copy.size
                        if copy.folder == folder:
                            copy.offered_to.add(job)
                            offered.append(copy.key)
                    elif not copy.offered_to:
                        own.delete(path)
                        del index.copies[path]
                except (StorageError, OSError) as error:
                    # As when its user has lost access, which must not fail other users' jobs.
                    log.warning("cannot use or delete the copy %s: %s", path, error)
        return offered

    def has_room(self, size: int) -> bool:
        with self._ledger.changing() as index:
            return sum(copy.size for copy in index.copies.values()) + size <= self._quota

    def use(self, path: str, key: str, size: int, job: str, submitter: str) -> None:
        """Also for a new copy, before it is written, so that a crash cannot orphan it."""
        folder = path.rpartition("/")[0]
        with self._ledger.changing() as index:
            earlier = index.copies.pop(path, None)
            jobs = {job, *(earlier.offered_to if earlier else ())}
            index.copies[path] = _Copy(
                key=key,
                folder=folder,
                submitter=submitter,
                size=size,
                last_job=job,
                offered_to=jobs,
            )
