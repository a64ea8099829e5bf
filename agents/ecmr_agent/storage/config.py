"""The `storage` section of the agent's settings."""

from typing import Literal

from ecmr.model import Model
from ecmr_agent.storage.base import Storage
from ecmr_agent.storage.local import LocalStorage


class StorageConfig(Model):
    kind: Literal["local"] = "local"


def open_storage(config: StorageConfig) -> Storage:
    return LocalStorage()
