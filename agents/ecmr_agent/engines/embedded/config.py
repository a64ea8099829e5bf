"""The embedded engine's settings."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import Field

from ecmr.model import MIB, Model, Size

DEFAULT_SORT_MEMORY = 128 * MIB


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process's affinity and its control groups' quotas leave it."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for folder in (own, *own.parents):
            words = " ".join(_text(root / mount / folder / file) for file in files).split()
            if len(words) == 2 and words[0].isdigit():
                yield int(words[0]) / int(words[1])


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


class RunAs(Model):
    user: str
    folder: Path
    """For the programs' working folders. The user must be able to reach it."""


class EmbeddedConfig(Model):
    kind: Literal["embedded"] = "embedded"
    slots: int = Field(default_factory=usable_cores, ge=1, le=4096)
    """Tasks that run at once."""
    sort_memory: Annotated[Size, Field(ge=MIB)] = DEFAULT_SORT_MEMORY
    """For each slot; a larger sort spills to disk."""
    run_as: RunAs | None = None
