"""Gives the programs in a session what they would have in a task of Hadoop's."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from ecmr_agent.engines.embedded.accounts import AgentAccount
from ecmr_agent.engines.embedded.errors import AttemptError
from ecmr_agent.engines.hadoop.nodes.programs import PLAN, first_environment
from ecmr_agent.engines.hadoop.side_files import Shipped
from ecmr_agent.storage.base import Storage
from ecmr_agent.storage.local import LocalStorage


class ContainerAccount(AgentAccount):
    """The container's own user and variables, and output folders in HDFS."""

    def __init__(self, storage: Storage, outputs: str) -> None:
        self._storage = storage
        self._outputs = outputs
        hidden = set(re.findall(rb"(?m)^job unset (\w+)$", Path(PLAN).read_bytes()))
        own = (item for item in first_environment().items() if item[0] not in hidden)
        self._variables = {os.fsdecode(name): os.fsdecode(value) for name, value in own}

    def variables(self, home: Path) -> dict[str, str]:
        return self._variables

    def output_name(self, folder: Path) -> str:
        return self._storage.uri(self._stored(folder))

    def reveal(self, folder: Path) -> None:
        if (folder.with_name("work") / self.output_name(folder).partition("/")[0]).is_dir():
            raise AttemptError(
                "the task's output folder is in HDFS, but the program wrote to it as to a local one"
            )
        if self._storage.stat(stored := self._stored(folder)):
            self._fetch(stored, folder)
            self._storage.delete(stored)

    def _stored(self, folder: Path) -> str:
        return f"{self._outputs}/{folder.parents[1].name}"

    def _fetch(self, stored: str, folder: Path) -> None:
        for entry in self._storage.entries(stored):
            if entry.is_folder:
                self._fetch(entry.path, folder / entry.name)
            else:
                LocalStorage().write(str(folder / entry.name), self._storage.read(entry.path))


def lay_out(shipped: Iterable[Shipped], folder: Path) -> None:
    """Puts the files that YARN has brought where the embedded engine would have fetched them to."""
    folder.mkdir(parents=True)
    for file in shipped:
        if file.copied:
            shutil.copyfile(file.link, folder / file.name).chmod(0o555)
        else:
            (folder / file.name).symlink_to(Path(file.link).absolute())
