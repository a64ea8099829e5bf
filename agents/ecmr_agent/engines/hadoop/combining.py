"""Combines across map jobs, of which an incremental job has one for each day or file."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ecmr.streaming.settings import StreamingSettings
from ecmr_agent.engines.base import ReduceTask, Work
from ecmr_agent.engines.hadoop.containers import Containers, ready
from ecmr_agent.engines.hadoop.jobs import merging_reduce_job
from ecmr_agent.engines.hadoop.nodes.combining import CombinePartition
from ecmr_agent.engines.variables import TaskName
from ecmr_agent.runs.selection import Selection
from ecmr_agent.runs.store import Run

# Each container reads all the runs, and passes over the other containers' keys.
MAX_CONTAINERS = 8


def pays(work: Work, runs: Sequence[Run]) -> bool:
    """Tells whether so many jobs wrote the runs that a further one is worth its start."""
    return work.spec.incremental and round(sum(1 / run.partitions for run in runs), 6) > 1


def container_count(containers: Containers, work: Work, runs: Sequence[Run]) -> int:
    return min(containers.count_for(work, sum(run.size for run in runs)), MAX_CONTAINERS)


def combine(containers: Containers, work: Work, runs: Sequence[Run]) -> list[Run]:
    """Returns the runs as they are if the nodes cannot run the runtime."""
    if not (runtime := containers.runtime_for(work, math.inf)):
        return list(runs)
    inputs, settings = list(map(Selection.of, runs)), StreamingSettings.of(work.spec)
    count = container_count(containers, work, runs)
    tasks = [[CombinePartition(inputs, settings, number, count)] for number in range(count)]
    job = merging_reduce_job(
        work.spec.model_copy(update={"reducer": work.spec.combiner}),
        [ReduceTask(number, inputs) for number in range(count)],
        lambda name: work.storage.uri(containers.lines(work, name)),
    )
    job = replace(job, tasks={f"m{n}": TaskName("combine", n) for n in range(count)})
    outputs = containers.outputs(work, runtime, job, list(map(ready, tasks)))
    made = (run for (run,) in containers.results(work, tasks, outputs) if run)
    return [run.model_copy(update={"partitions": count}) for run in made]
