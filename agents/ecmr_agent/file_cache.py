"""Shipped files, fetched once and kept by their hash."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ecmr.errors import UnavailableError
from ecmr_agent.controller_api import ControllerApi, patiently
from ecmr_agent.stop import Stop
from ecmr_agent.storage.local import LocalStorage


class FileCache:
    def __init__(self, folder: Path, controller: ControllerApi) -> None:
        self._folder = folder
        self._controller = controller
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def fetch(self, job: str, sha256: str, stop: Stop) -> Path:
        path = self._folder / sha256
        with self._locks[sha256]:
            if not path.exists():
                storage = LocalStorage()
                patiently(lambda: storage.write(str(path), self._download(job, sha256, stop)), stop)
                storage.sync(str(path))
        return path

    def _download(self, job: str, sha256: str, stop: Stop) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for block in self._controller.download(job, sha256):
            stop.check()
            digest.update(block)
            yield block
        if digest.hexdigest() != sha256:
            raise UnavailableError(f"the shipped file {sha256} arrived damaged")
