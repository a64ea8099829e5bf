"""The `storage` section of the agent's settings."""

from typing import Literal, Self

from pydantic import model_validator

from ecmr_agent.storage.base import Storage
from ecmr_agent.storage.hdfs import HdfsStorage
from ecmr_agent.storage.hdfs.settings import HdfsSettings
from ecmr_agent.storage.local import LocalStorage


class StorageConfig(HdfsSettings):
    kind: Literal["local", "hdfs"] = "local"

    @model_validator(mode="after")
    def _fits_kind(self) -> Self:
        if self.kind == "hdfs" and not self.filesystem:
            raise ValueError("`filesystem` is missing: give the cluster's fs.defaultFS")
        if self.kind == "local" and self.model_dump(exclude_defaults=True):
            raise ValueError("these settings are for HDFS: add `kind: hdfs`")
        return self


def open_storage(config: StorageConfig) -> Storage:
    return HdfsStorage(config) if config.kind == "hdfs" else LocalStorage()
