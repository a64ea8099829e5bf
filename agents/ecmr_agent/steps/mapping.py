"""Moving splits, mapping them, and combining the output into partials."""

import posixpath
from collections.abc import Iterable, Sequence

from ecmr.errors import ForbiddenError
from ecmr.plan import Combine, Map, SendSplits, Split
from ecmr.results import Partials, StepResult
from ecmr_agent.engines.base import MapTask
from ecmr_agent.inputs import check_unchanged
from ecmr_agent.keys.tags import survey
from ecmr_agent.records.splits import portable_split
from ecmr_agent.shipping.stream import Item
from ecmr_agent.steps.context import StepContext
from ecmr_agent.steps.parts import keep_parts
from ecmr_agent.workspace import Artifact


def send_splits(context: StepContext, action: SendSplits) -> StepResult:
    _check_inputs(context, action.splits)
    storage = context.storage
    cargo = (
        (
            Item(
                kind="split",
                number=split.number,
                name=storage.uri(split.file.path),
                start=split.start,
                length=split.length,
            ),
            portable_split(storage, split.file.path, split.start, split.length),
        )
        for split in action.splits
    )
    context.ship("raw", {action.target: cargo}, {action.target: action.zstd_level})
    _check_inputs(context, action.splits)
    return StepResult()


def map_splits(context: StepContext, action: Map) -> StepResult:
    _check_inputs(context, action.splits)
    tasks = [_home_task(context, split) for split in action.splits]
    tasks += [_moved_task(context, item, blocks) for _, item, blocks in context.received("split")]
    engine, parts = context.site.engine, []
    if context.workspace.record.spec.reducers == 0:
        parts = keep_parts(context, engine.map_only(context.work(for_parts=True), tasks))
    else:
        for run in engine.map(context.work(), tasks, combine_each=action.combine_each):
            context.artifacts.append(Artifact(kind="run", path=run, size=context.size_of(run)))
    _check_inputs(context, action.splits)
    return StepResult(
        input_bytes=sum(task.home_length for task in tasks),
        output_bytes=sum(artifact.size for artifact in context.artifacts),
        parts=parts,
    )


def combine(context: StepContext, action: Combine) -> StepResult:
    work, engine = context.work(), context.site.engine
    given = [context.whole(run) for run in context.inputs("run")]
    runs = engine.combine(work, given) if action.merge and given else given
    context.spent += set(given) - set(runs)
    tag_files = {run: context.local / f"{index}.tags" for index, run in enumerate(runs)}
    settings = context.workspace.settings
    surveys = context.in_parallel(
        lambda run: survey(engine.read_run(work, run), settings, work.spec, tag_files[run]), runs
    )
    context.artifacts += [
        Artifact(kind="run", path=run, size=context.size_of(run), tags=str(tags))
        for run, tags in tag_files.items()
    ]
    return StepResult(partials=Partials.total(surveys))


def _check_inputs(context: StepContext, splits: Sequence[Split]) -> None:
    for file in {split.file for split in splits}:
        if file.path not in context.workspace.record.input_paths:
            raise ForbiddenError(f"{file.path} is not part of the job's input")
        context.site.input_roots.confine(file.path)
        check_unchanged(context.storage, file)


def _home_task(context: StepContext, split: Split) -> MapTask:
    path, place = split.file.path, (split.start, split.length)
    return MapTask(split.number, context.storage.uri(path), *place, path, *place)


def _moved_task(context: StepContext, item: Item, blocks: Iterable[bytes]) -> MapTask:
    _, dot, extension = posixpath.basename(item.name).rpartition(".")
    suffix = f".{extension}" if dot and extension.isascii() and extension.isalnum() else ""
    path = f"{context.landing}/split-{item.number}{suffix[:16]}"
    # After a restart, a YARN job may be reading the file already.
    landed = context.storage.stat(path) if context.is_repeat else None
    size = landed.size if landed else context.storage.write(path, blocks)
    return MapTask(item.number, item.name, item.start, item.length, path, 0, size)
