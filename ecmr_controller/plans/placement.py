"""Where splits are mapped: the balancing problem of a job, at its start or in mid-run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ecmr.plan import Map, SendSplits, Split
from ecmr.results import Partials
from ecmr.streaming.settings import StreamingSettings
from ecmr_controller.algorithms.balance import balance, centralize, unbalanced
from ecmr_controller.algorithms.map_phase import Balance, MapProblem
from ecmr_controller.algorithms.network import Budget, Flags, Floats, Network, transfer_seconds
from ecmr_controller.algorithms.paper_balance import balance_by_algorithm_1, balance_by_equation_1
from ecmr_controller.plans import topology
from ecmr_controller.plans.model import Job, Step
from ecmr_controller.plans.rates import combine_slopes, map_rates
from ecmr_controller.plans.situation import Situation
from ecmr_controller.plans.splits import size_of

# A smaller gain goes to the CPU that moving costs, or to chance.
NOISE_SHARE, NOISE_S = 0.1, 0.3
# Of the keys in a moved split's output, the share that was at one site and is now at two.
NEWLY_SHARED = 0.5
# A pair counts as slower than was thought if it does this badly for this long.
SLOW_PAIR, SLOW_PAIR_S = 0.6, 1.0

SplitsBySite = Sequence[Sequence[Split]]


def holders_of(splits: SplitsBySite) -> Flags:
    return np.array([len(own) > 0 for own in splits])


def splits_of(job: Job, step: Step) -> list[Split]:
    """Those that a map step runs, wherever they come from, or that a send step moves."""
    actions = [step.action, *(job.steps[name].action for name in step.inputs)]
    return [s for action in actions if isinstance(action, Map | SendSplits) for s in action.splits]


def predicted_partials(situation: Situation, mapped: Floats) -> list[Partials]:
    lesson, reducers = situation.lesson, situation.spec.reducers
    predicted = []
    for name, size in zip(situation.names, mapped, strict=True):
        own = lesson.sites[name].partial_ratio if name in lesson.sites else None
        total = int(np.ceil(size * (lesson.partial_ratio if own is None else own)))
        keys = int(np.ceil(total / lesson.record_bytes))
        predicted.append(
            Partials(
                bytes=total,
                keys=keys,
                key_bytes=round(keys * lesson.key_bytes),
                compression_ratio=lesson.compression_ratio,
                partition_bytes=[]
                if reducers == "auto"
                else [total // max(reducers, 1)] * reducers,
            )
        )
    return predicted


def map_problem(
    situation: Situation, movable: SplitsBySite, reserve: Budget, now: float
) -> MapProblem:
    """`reserve` is what the exchange will need of the budget."""
    rates, lesson = map_rates(situation), situation.lesson
    combining = combine_slopes(situation)
    if situation.choices.balancing == "centralize":
        network = topology.network_for(situation, topology.allowed(situation, "raw"))
    else:
        network = _as_observed(situation, topology.balancing_network(situation))
    left = topology.budget_left(situation)
    mapping_s, placed = _work_handed_out(situation, rates.slope, now)
    problem = MapProblem(
        splits=[np.array([split.length for split in own], float) for own in movable],
        slope=rates.slope + combining,
        startup=rates.startup,
        busy=mapping_s + combining * placed,
        closing_slope=combining,
        closing_busy=combining * placed,
        overlaps=np.array([not profile.batch for profile in situation.profiles]),
        network=network,
        compression_ratio=input_compression(situation) if situation.choices.compress else 1,
        budget=Budget(
            max(left.max_bytes - reserve.max_bytes, 0), max(left.max_cost - reserve.max_cost, 0)
        ),
    )
    if situation.choices.balancing != "lp":
        return problem
    # A site with a slot for each split gains nothing by giving some away.
    slots = np.array([profile.slots for profile in situation.profiles])
    counts = np.array([len(own) for own in movable])
    one_wave = (counts > 1) & (counts <= slots) & (problem.busy == 0)
    ratio = lesson.compression_ratio if situation.choices.compress else 1
    return replace(
        problem,
        network=replace(network, pair=np.where(one_wave[:, None], 0, network.pair)),
        shared_cost=NEWLY_SHARED * _partial_ratio(situation) / ratio,
        noise=min(max(NOISE_SHARE, NOISE_S / max(problem.alone_s.max(), 1e-9)), 1),
    )


def place(situation: Situation, problem: MapProblem) -> Balance:
    match situation.choices.balancing:
        case "none":
            return unbalanced(problem)
        case "lp":
            return balance(problem)
        case "algorithm-1":
            return balance_by_algorithm_1(problem)
        case "equation-1":
            return balance_by_equation_1(problem)
        case "centralize":
            holders = np.array([len(own) > 0 for own in problem.splits])
            eligible = topology.may_keep_output(situation, holders)
            reachable = eligible & (problem.network.alone[holders] > 0).all(axis=0)
            preferred = reachable & topology.readable(situation)
            return centralize(problem, preferred if preferred.any() else eligible)


def moved_bytes(plan: Balance) -> Floats:
    moved = np.zeros((len(plan.finish_s),) * 2)
    for move in plan.moves:
        moved[move.source, move.target] += move.bytes
    return moved


def input_compression(situation: Situation) -> float:
    sizes = np.array([sum(file.size for file in listing.files) for listing in situation.listings])
    ratios = np.array([listing.compression_ratio for listing in situation.listings])
    return float(sizes.sum() / (sizes / ratios).sum()) if sizes.any() else 1.0


def _partial_ratio(situation: Situation) -> float:
    lesson, results = situation.lesson, situation.results_of(Map)
    if situation.spec.reducers == 0:
        return 0
    if lesson.sites or not (read := sum(result.input_bytes for result in results)):
        return lesson.partial_ratio
    written = sum(result.output_bytes for result in results) / read
    combines = StreamingSettings.of(situation.spec).combines
    return min(written, lesson.partial_ratio) if combines else written


def _work_handed_out(situation: Situation, mapping: Floats, now: float) -> tuple[Floats, Floats]:
    """Of the splits that can no longer move: the seconds of mapping left, and all their bytes."""
    job, index = situation.job, {name: site for site, name in enumerate(situation.names)}
    busy, placed, running, oldest = np.zeros((4, len(index)))
    for step in situation.steps_of(Map):
        site = index[str(step.site)]
        if step.status == "waiting":
            sends = (job.steps[name] for name in step.inputs)
            size = sum(size_of(splits_of(job, s)) for s in sends if s.status != "waiting")
            busy[site] += size * mapping[site]
        else:
            size = size_of(splits_of(job, step))
        placed[site] += size
        if step.status == "issued":
            running[site] += size * mapping[site]
            oldest[site] = max(oldest[site], now - step.issued_at)
    # Steps are issued ahead of their turn, so at most half of them is taken as done.
    return busy + np.maximum(running - oldest, running / 2), placed


def _as_observed(situation: Situation, network: Network) -> Network:
    index = {name: site for site, name in enumerate(situation.names)}
    sent, seconds = np.zeros((2, *network.pair.shape))
    recent = sorted(situation.steps_of(SendSplits), key=lambda step: -step.finished_at)
    for shipment in (s for step in recent if step.result for s in step.result.shipments):
        pair = index[shipment.source], index[shipment.target]
        if seconds[pair] < 2 * SLOW_PAIR_S:
            sent[pair] += shipment.sent_bytes
            seconds[pair] += shipment.seconds
    # A pair's shipments overlap in twos, so each sees half of the pair's rate at worst.
    observed = 2 * sent / np.maximum(seconds, 1e-9)
    expected = sent / np.maximum(transfer_seconds(sent, network), 1e-9)
    slow = (seconds >= SLOW_PAIR_S) & (observed < SLOW_PAIR * expected)
    return replace(network, pair=np.where(slow, np.minimum(observed, network.pair), network.pair))
