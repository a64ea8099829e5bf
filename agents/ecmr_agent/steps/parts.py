"""Finished part files: delivering and publishing them."""

import logging
import posixpath
import shutil
from collections.abc import Callable, Iterable

from ecmr.errors import EcmrError
from ecmr.plan import Collect, Deliver, Discard, Publish, Retire
from ecmr.results import Part, StepResult
from ecmr_agent.outputs import Label, OutputFolder
from ecmr_agent.shipping.stream import Item
from ecmr_agent.steps.context import StepContext
from ecmr_agent.workspace import Artifact

log = logging.getLogger(__name__)


def keep_parts(context: StepContext, paths: Iterable[str]) -> list[Part]:
    """Makes them durable, as the commit relies on them."""
    parts = []
    for path in paths:
        context.storage.sync(path)
        parts.append(Part(name=posixpath.basename(path), size=context.size_of(path)))
        context.artifacts.append(Artifact(kind="part", path=path, size=parts[-1].size))
    return parts


def deliver(context: StepContext, action: Deliver) -> StepResult:
    cargo = [
        (Item(kind="part", name=posixpath.basename(path)), context.storage.read(path))
        for path in map(context.whole, context.inputs("part"))
    ]
    if cargo:
        context.ship("partials", {action.target: cargo}, {action.target: action.zstd_level})
    return StepResult()


def collect(context: StepContext, action: Collect) -> StepResult:
    paths = []
    dataset = next(one.dataset for one in context.stage.reductions if one.name == action.reduction)
    for _, item, blocks in context.received("part"):
        name = Part(name=item.name, size=0).name
        paths.append(f"{context.folder(dataset)}/{name}")
        context.storage.write(paths[-1], blocks)
    return StepResult(parts=keep_parts(context, paths))


def publish(context: StepContext, action: Publish) -> StepResult:
    output = context.workspace.record.outputs[action.dataset]
    folder = OutputFolder(context.storage, output.path)
    label = Label(job=context.command.job, rules=context.workspace.inherited_rules())
    parts = [part.path for part in context.inputs("part")]
    _roll_forward(context, lambda: folder.publish(output.draft, parts, label, output.replaces))
    context.site.outputs_in_use.release(context.command.job)
    return StepResult()


def discard(context: StepContext, action: Discard) -> StepResult:
    for folder in filter(context.storage.stat, context.workspace.record.folders):
        for entry in context.storage.entries(folder):
            if entry.name.startswith(action.place.round_prefix):
                context.storage.delete(entry.path)
    for path in context.workspace.folder.glob(f"{action.place.round_prefix}*/"):
        shutil.rmtree(path, ignore_errors=True)
    return StepResult()


def retire(context: StepContext, action: Retire) -> StepResult:
    roots = context.site.output_roots.for_user(action.submitter)
    _roll_forward(context, lambda: OutputFolder.locate(roots, action.dataset).remove(action.job))
    return StepResult()


def _roll_forward(context: StepContext, change: Callable[[], None]) -> None:
    """The job is committed, so there is no way back: this tries until it works."""
    while True:
        try:
            return change()
        except (EcmrError, OSError) as error:
            log.warning("job %s cannot publish yet: %s", context.command.job, error)
            context.observer.waiting(f"cannot publish the output yet: {error}")
            context.stop.pause(5)
