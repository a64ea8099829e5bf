"""Reduces small partials on the agent's machine, which saves a YARN job's start-up."""

import posixpath
import uuid
from collections.abc import Sequence
from dataclasses import replace

from ecmr_agent.engines.base import Engine, ObserverProxy, ReduceTask, SideFile, Work
from ecmr_agent.storage.local import LocalStorage


class _Uploading(ObserverProxy):
    """First moves each file that a task wrote into the site's storage."""

    def __init__(self, work: Work) -> None:
        super().__init__(work.observer)
        self._work = work

    def wrote(self, name: str, path: str) -> None:
        stored = f"{self._work.folder}/written-{uuid.uuid4().hex}"
        self._work.storage.write(stored, LocalStorage().read(path))
        self._observer.wrote(name, stored)


def reduce_on_agent(engine: Engine, work: Work, tasks: Sequence[ReduceTask]) -> list[str]:
    disk, root = LocalStorage(), work.scratch

    def fetch_file(index: int, file: SideFile) -> SideFile:
        if not file.in_storage:
            return file
        disk.write(path := f"{root}/files/{index}", work.storage.read(file.path))
        return replace(file, path=path)

    (root / "scratch").mkdir()
    local = replace(
        work,
        storage=disk,
        side_files=[fetch_file(*item) for item in enumerate(work.side_files)],
        folder=f"{root}/parts",
        job_folder=f"{root}/job",
        scratch=root / "scratch",
        observer=_Uploading(work),
    )

    parts = []
    for part in engine.reduce(local, tasks):
        parts.append(f"{work.folder}/{posixpath.basename(part)}")
        work.storage.write(parts[-1], disk.read(part))
    return parts
