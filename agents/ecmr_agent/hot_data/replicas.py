"""One more HDFS replica of each hot file, so that more tasks find it on their own node."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from pydantic import BaseModel

from ecmr.errors import EcmrError, UnavailableError
from ecmr_agent.hot_data.json_file import JsonFile
from ecmr_agent.storage.base import Storage
from ecmr_agent.storage.hdfs import HdfsStorage
from ecmr_agent.storage.listing import InputFile

log = logging.getLogger(__name__)


class _Raised(BaseModel):
    replicas: int
    """The file's own number, which it gets back."""
    size: int
    submitter: str


class _Index(BaseModel):
    files: dict[str, _Raised] = {}


class Replicas:
    def __init__(self, path: Path, quota: int) -> None:
        self._file = JsonFile(path, _Index)
        self._quota = quota

    def adjust(
        self,
        storage: Storage,
        submitter: str,
        files: Iterable[InputFile],
        is_hot: Callable[[str], bool],
    ) -> None:
        """Where HDFS does not let the job's user change a file, the file stays as it is."""
        if not isinstance(storage, HdfsStorage):
            return
        own, raising = storage.for_user(submitter), {}
        with self._file.changing() as index:
            for path in [path for path in index.files if not is_hot(path)]:
                raised = index.files[path]
                if _change(storage.for_user(raised.submitter), path, raised.replicas + 1, -1):
                    del index.files[path]
            room = self._quota - sum(raised.size for raised in index.files.values())
            for file in files:
                is_due = is_hot(file.path) and file.path not in index.files and file.size <= room
                if is_due and (replicas := own.replicas(file.path)):
                    room -= file.size
                    raising[file.path] = replicas
                    index.files[file.path] = _Raised(
                        replicas=replicas, size=file.size, submitter=submitter
                    )
        # Only once the index is saved, so that a crash cannot leave a file raised for ever.
        for path, replicas in raising.items():
            _change(own, path, replicas, +1)


def _change(storage: HdfsStorage, path: str, expected: int, step: int) -> bool:
    """False if HDFS gave no answer. A number that the file's owner has set meanwhile stays."""
    try:
        if storage.replicas(path) == expected:
            storage.set_replicas(path, expected + step)
    except (EcmrError, OSError) as error:
        log.info("the replicas of %s stay as they are: %s", path, error)
        return not isinstance(error, UnavailableError)
    return True
