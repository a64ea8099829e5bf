"""Predicts a job's time, bytes and cost from its listing and what earlier runs taught."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ecmr.api import Flow, Forecast, Prediction, Refusal, SiteInput
from ecmr.errors import BadRequestError
from ecmr.plan import Combine
from ecmr.spec import JobSpec, Strategy
from ecmr_controller.planning.balance import Balance
from ecmr_controller.planning.network import Budget, Floats, transfer_seconds
from ecmr_controller.plans import placement, topology
from ecmr_controller.plans.model import Job, Situation
from ecmr_controller.plans.placement import SplitsBySite
from ecmr_controller.plans.rates import map_rates
from ecmr_controller.plans.shuffles import choose_shuffle, delivery_volumes
from ecmr_controller.plans.splits import size_of
from ecmr_controller.plans.strategies import Choices, choices_for


@dataclass(frozen=True)
class Outlook:
    balance: Balance
    prediction: Prediction
    modelled_s: float
    """From placement to commit, without what earlier runs left unexplained."""


def way_of_running(spec: JobSpec) -> str:
    return f"{spec.strategy} {spec.compress} {spec.balance} {spec.reducers} {spec.output_site}"


def outlook(situation: Situation, splits: SplitsBySite, now: float) -> Outlook:
    choices, names = choices_for(situation.spec), situation.names
    network, holders = topology.physical_network(situation), placement.holders_of(splits)
    if choices.balancing != "centralize":
        check = topology.possible_owners if situation.spec.reducers else topology.may_keep_output
        check(situation, holders)
    sizes = np.array([size_of(own) for own in splits], float)
    reserve = exchange_reserve(situation, choices, sizes)
    problem = placement.map_problem(situation, choices, splits, reserve, now)
    balance = placement.place(situation, choices, problem)
    moved = placement.moved_bytes(balance)
    mapped = sizes - moved.sum(axis=1) + moved.sum(axis=0)
    exchange, exchange_s, volumes = _after_mapping(situation, choices, mapped)

    map_limits = balance.map_phase_s >= exchange_s
    bottleneck = balance.bottleneck.describe(names)
    if not map_limits:
        bottleneck = _exchange_bottleneck(situation, volumes, exchange_s)
    volumes = volumes + moved / problem.compression_ratio
    modelled_s = balance.map_phase_s + exchange_s
    unexplained_s = situation.world.lesson.unexplained_s.get(way_of_running(situation.spec), 0)
    prediction = Prediction(
        strategy=situation.spec.strategy,
        makespan_s=now - situation.job.submitted_at + max(modelled_s + unexplained_s, 0),
        wan_bytes=round(volumes.sum()),
        cost=network.cost(volumes),
        map_phase_s=balance.map_phase_s,
        moves=[
            Flow(source=names[move.source], target=names[move.target], bytes=move.bytes)
            for move in balance.moves
        ],
        exchange=exchange,
        bottleneck=bottleneck,
        learned=bool(map_rates(situation).known.any()),
    )
    return Outlook(balance, prediction, modelled_s)


def exchange_reserve(situation: Situation, choices: Choices, sizes: Floats) -> Budget:
    """What balancing must leave of a budget. A new job's needs are unknown, so it leaves all."""
    if not situation.spec.has_budget or choices.balancing == "centralize":
        return Budget(0, 0)
    if not situation.world.lesson.sites:
        return Budget(2.0**62, 2.0**62)
    _, _, volumes = _after_mapping(situation, choices, sizes)
    margin = 1.25
    return Budget(
        margin * volumes.sum(), margin * topology.physical_network(situation).cost(volumes)
    )


def forecast(situation: Situation, splits: SplitsBySite, now: float) -> Forecast:
    """Every strategy's outlook. Only the job's own may raise."""
    predictions, refusals = [], []
    for strategy in Strategy:
        spec = situation.spec.model_copy(update={"strategy": strategy})
        variant = Situation(situation.job.model_copy(update={"spec": spec}))
        try:
            predictions.append(outlook(variant, splits, now).prediction)
        except BadRequestError as error:
            if strategy == situation.spec.strategy:
                raise
            refusals.append(Refusal(strategy=strategy, reason=str(error)))
    return Forecast(
        strategy=situation.spec.strategy,
        inputs=site_inputs(situation.job),
        predictions=predictions,
        refusals=refusals,
    )


def site_inputs(job: Job) -> list[SiteInput]:
    inputs = []
    for name in job.sites:
        step = job.steps.get(f"prepare.{name}")
        if step and step.result and (listing := step.result.listing):
            combined = job.results_of(Combine, site=name)
            inputs.append(
                SiteInput(
                    site=name,
                    files=len(listing.files),
                    bytes=sum(file.size for file in listing.files),
                    keys=sum(result.partials.keys for result in combined if result.partials),
                )
            )
    return inputs


def _after_mapping(
    situation: Situation, choices: Choices, mapped: Floats
) -> tuple[str, float, Floats]:
    lesson = situation.world.lesson
    if not lesson.sites and situation.spec.has_budget:
        # Guessed sizes are no reason to refuse a job; its real ones will be checked.
        spec = situation.spec.model_copy(update={"max_wan_bytes": None, "max_cost": None})
        situation = Situation(situation.job.model_copy(update={"spec": spec}))
    partials = placement.predicted_partials(situation, mapped)
    if situation.spec.reducers:
        shuffle = choose_shuffle(situation, choices, partials)
        return shuffle.description, shuffle.seconds, shuffle.volumes
    ratio = lesson.compression_ratio if choices.compress else 1
    volumes = delivery_volumes(situation, np.array([entry.bytes for entry in partials]) / ratio)
    seconds = transfer_seconds(volumes, topology.physical_network(situation)).max()
    return "none: the job is map-only", float(seconds), volumes


def _exchange_bottleneck(situation: Situation, volumes: Floats, seconds: float) -> str:
    network, names = topology.physical_network(situation), situation.names
    candidates: Sequence[tuple[str, Floats]] = [
        ("the uplink of {} in the exchange", volumes.sum(axis=1) / network.up),
        ("the downlink of {} in the exchange", volumes.sum(axis=0) / network.down),
    ]
    text, times = max(candidates, key=lambda candidate: candidate[1].max())
    return text.format(names[int(times.argmax())]) if times.max() > seconds / 2 else "reducing"
