"""The `engine` section of the agent's settings."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from ecmr.errors import BadRequestError
from ecmr_agent.engines.base import Engine
from ecmr_agent.engines.embedded.config import EmbeddedConfig
from ecmr_agent.engines.embedded.engine import EmbeddedEngine
from ecmr_agent.engines.hadoop.config import HadoopConfig
from ecmr_agent.storage.base import Storage
from ecmr_agent.storage.local import LocalStorage


def _embedded_by_default(section: object) -> object:
    return {"kind": "embedded", **section} if isinstance(section, dict) else section


EngineConfig = Annotated[
    EmbeddedConfig | HadoopConfig,
    Field(discriminator="kind"),
    BeforeValidator(_embedded_by_default),
]


def open_engine(config: EngineConfig, state: Path, storage: Storage) -> Engine:
    if isinstance(config, EmbeddedConfig):
        if not isinstance(storage, LocalStorage):
            raise BadRequestError(
                "the embedded engine needs local storage; for HDFS, set `engine` to `kind: hadoop`"
            )
        return EmbeddedEngine(config.slots, state, config.sort_memory, config.run_as)
    from ecmr_agent.engines.hadoop.engine import HadoopEngine

    return HadoopEngine(config, state, storage)
