"""Gives one container several small splits, as it takes longer to start than to map one."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ecmr.model import MIB
from ecmr.streaming.conf import Conf
from ecmr.streaming.settings import StreamingSettings
from ecmr.streaming.tolerance import BISECT, leaves_out_input
from ecmr_agent.engines.base import MapTask, Work
from ecmr_agent.engines.hadoop.containers import Containers, balanced
from ecmr_agent.engines.hadoop.jobs import BATCH_ATTEMPTS
from ecmr_agent.engines.hadoop.map_feeding import fed_by_runtime
from ecmr_agent.engines.hadoop.splits import MapInput
from ecmr_agent.storage.formats.choice import input_format
from ecmr_agent.storage.formats.java import JavaFormat

# A batch reads over the network. Larger splits are better mapped beside their blocks.
SMALL_SPLIT_BYTES = 32 * MIB
BATCH_BYTES = 512 * MIB
BATCH_SPLITS = 200


def in_batches(
    containers: Containers, work: Work, tasks: Sequence[MapTask], slots: int
) -> MapInput | None:
    """Returns None if each split should have its own task."""
    size = sum(task.length for task in tasks)
    needed = max(size / BATCH_BYTES, len(tasks) / BATCH_SPLITS)
    count = max(math.ceil(needed / slots), 1) * slots
    if len(tasks) < 2 * count or size > len(tasks) * SMALL_SPLIT_BYTES or not _may_share(work):
        return None
    if not (runtime := containers.runtime_for(work, size, input_format(work.spec).heavy_modules)):
        return None
    # Empty files are dealt out too, as each starts a mapper.
    batches = list(map(sorted, balanced([task.length + MIB for task in tasks], count)))
    return replace(fed_by_runtime(containers, work, tasks, runtime, count), batches=batches)


def _may_share(work: Work) -> bool:
    """Splits that share a task fail and are tried again together."""
    conf, format = Conf(work.spec.conf), input_format(work.spec)
    return (
        not (isinstance(format, JavaFormat) or work.earlier_attempts)
        and not (leaves_out_input(conf) or conf.flag(BISECT))
        and StreamingSettings.of(work.spec).map_attempts >= BATCH_ATTEMPTS
    )
