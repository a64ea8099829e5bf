"""The `engine` section of the agent's settings."""

from pathlib import Path

from ecmr_agent.engines.base import Engine
from ecmr_agent.engines.embedded.config import EmbeddedConfig
from ecmr_agent.engines.embedded.engine import EmbeddedEngine
from ecmr_agent.storage.base import Storage

EngineConfig = EmbeddedConfig


def open_engine(config: EngineConfig, state: Path, storage: Storage) -> Engine:
    return EmbeddedEngine(config.slots, state, config.sort_memory)
