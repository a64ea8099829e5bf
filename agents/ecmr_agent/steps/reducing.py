"""Routing partials to their owners, exchanging them, and reducing them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ecmr.errors import StorageError
from ecmr.plan import ByHash, ByPartition, Exchange, Reduce, Route, Routing
from ecmr.results import Routed, StepResult
from ecmr_agent.engines.base import ReduceTask
from ecmr_agent.keys.routers import Destination, HashRouter, PartitionRouter, ReplyRouter, Router
from ecmr_agent.keys.tags import with_tags
from ecmr_agent.shipping.stream import Item
from ecmr_agent.steps.context import StepContext
from ecmr_agent.steps.key_finding import shared_keys
from ecmr_agent.steps.parts import keep_parts
from ecmr_agent.storage.local import LocalStorage
from ecmr_agent.workspace import Artifact


def route(context: StepContext, action: Route) -> StepResult:
    router = _router(context, action.routing)
    runs = context.inputs("run")
    if len(router.destinations) == 1:
        context.artifacts += [
            _routed(context, context.whole(run), router.destinations[0]) for run in runs
        ]
    else:
        scattered = context.in_parallel(
            lambda run: _scatter(context, router, *run), enumerate(runs)
        )
        context.artifacts += [run for pieces in scattered for run in pieces]
        context.spent += [run.path for run in runs]
    here = [run for run in context.artifacts if run.site == context.site.name]
    return StepResult(
        routed=Routed(
            local_bytes=sum(run.size for run in here if run.local),
            kept_bytes=sum(run.size for run in here if not run.local),
            leaving_bytes=sum(run.size for run in context.artifacts) - sum(r.size for r in here),
        )
    )


def exchange(context: StepContext, action: Exchange) -> StepResult:
    work = context.work()
    leaving = defaultdict(list)
    for run in context.inputs("run"):
        if run.site and run.site != context.site.name:
            leaving[run.site].append(run)

    def cargo(runs: list[Artifact]) -> Iterator[tuple[Item, Iterator[bytes]]]:
        for run in runs:
            blocks = context.site.engine.read_run(work, context.whole(run))
            yield Item(kind="run", number=run.number), blocks

    cargoes = {target: cargo(runs) for target, runs in leaving.items()}
    context.ship("partials", cargoes, action.zstd_levels)
    return StepResult()


def reduce(context: StepContext, action: Reduce) -> StepResult:
    work, engine = context.work(for_parts=True), context.site.engine
    runs, size = defaultdict(list), 0
    for run in context.inputs("run"):
        wanted = action.keys == "all" or run.local == (action.keys == "local")
        if wanted and run.site == context.site.name:
            runs[run.number].append(context.whole(run))
            size += run.size
    for index, (source, item, blocks) in enumerate(context.received("run")):
        path = f"{context.landing}/{source}-{index}"
        # After a restart, a YARN job may be reading the file already.
        if not (context.is_repeat and context.storage.stat(path)):
            engine.write_run(work, path, blocks)
        runs[item.number].append(path)
        size += context.size_of(path)
    if strays := runs.keys() - action.parts.keys():
        raise StorageError(f"records arrived for reduce task {min(strays)}, which is not here")
    # Hadoop writes a part for an empty partition; `auto` has no partitions to stand for.
    tasks = [
        ReduceTask(part, runs[number])
        for number, part in action.parts.items()
        if runs[number] or work.spec.reducers != "auto"
    ]
    parts = keep_parts(context, engine.reduce(work, tasks) if tasks else [])
    return StepResult(input_bytes=size, parts=parts)


def _router(context: StepContext, routing: Routing) -> Router:
    if isinstance(routing, ByPartition):
        return PartitionRouter(routing)
    if isinstance(routing, ByHash):
        return HashRouter(routing)
    shared = shared_keys(context, routing.finding)
    return ReplyRouter(routing, context.site.name, shared, context.scratch)


def _scatter(context: StepContext, router: Router, index: int, run: Artifact) -> list[Artifact]:
    """Cuts one run into a run for each destination, keeping its order."""
    assert run.tags
    work, engine = context.work(), context.site.engine
    count = len(router.destinations)
    spools: dict[int, Path] = {}
    for block, tags in with_tags(engine.read_run(work, context.whole(run)), run.tags):
        context.stop.check()
        places = router.route(tags)
        # Sixteen bits or fewer get numpy's radix sort.
        order = np.argsort(places.astype(np.min_scalar_type(count)), kind="stable")
        grouped = memoryview(block.take(order))
        sizes = np.bincount(places, block.sizes, count).astype(np.int64)
        ends = np.cumsum(sizes)
        for place in np.flatnonzero(sizes).tolist():
            with spools.setdefault(place, context.scratch / f"{index}-{place}").open("ab") as file:
                file.write(grouped[ends[place] - sizes[place] : ends[place]])
    pieces = []
    for place, spool in sorted(spools.items()):
        path = f"{work.folder}/{spool.name}"
        engine.write_run(work, path, LocalStorage().read(str(spool)))
        spool.unlink()
        pieces.append(_routed(context, path, router.destinations[place]))
    return pieces


def _routed(context: StepContext, path: str, to: Destination) -> Artifact:
    size = context.size_of(path)
    return Artifact(
        kind="run", path=path, size=size, site=to.site, number=to.number, local=to.local
    )
