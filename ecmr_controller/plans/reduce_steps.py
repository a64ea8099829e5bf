"""The steps from partials to finished parts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Literal

import numpy as np

from ecmr import plan
from ecmr.owners import Census, OwnerRule, merge_censuses
from ecmr.plan import ByHash, ByPartition, ByReplies, KeyFinding, Routing
from ecmr.results import Partials
from ecmr_controller.planning.network import Floats
from ecmr_controller.planning.owners import plan_owners, plan_owners_by_paper
from ecmr_controller.plans import topology
from ecmr_controller.plans.model import Amendment, Situation, Step, decision, ids
from ecmr_controller.plans.shuffles import choose_shuffle, lanes_for, reduce_problem, restricted
from ecmr_controller.plans.strategies import choices_for

# Compressing partials competes with reducing local keys.
EXCHANGE_CPU_WEIGHT = 3


def real_partials(situation: Situation) -> list[Partials]:
    results = (situation.job.results_of(plan.Combine, site=name) for name in situation.names)
    return [Partials.total([r.partials for r in own if r.partials]) for own in results]


def exchange_steps(situation: Situation) -> Amendment:
    """Decided once the partials' real sizes are known."""
    job = situation.job
    if not job.spec.reducers:
        return Amendment(_finishing(situation, job.steps_of(plan.Map)))
    partials = real_partials(situation)
    shuffle = choose_shuffle(situation, choices_for(job.spec), partials)
    if isinstance(shuffle.how, KeyFinding):
        steps = _key_finding(situation, shuffle.how)
    else:
        holders = [name for name, own in zip(job.sites, partials, strict=True) if own.bytes]
        steps = _reducing(situation, shuffle.how, holders, [])
    return Amendment(steps, decisions=[f"exchange: {shuffle.description}"])


def owner_steps(situation: Situation, finding: KeyFinding) -> Amendment:
    job, partials = situation.job, real_partials(situation)
    censuses = [result.census for result in job.results_of(plan.Match) if result.census]
    census = merge_censuses(censuses)
    among = np.array([job.sites.index(name) for name in finding.sites])
    sizes = np.array([entry.bytes for entry in partials], float)
    shared = np.zeros(len(sizes))
    shared[among] = _shared_bytes(census)
    whole = reduce_problem(
        situation, choices_for(job.spec), partials, np.maximum(sizes - shared, 0)
    )
    problem = replace(
        whole,
        network=restricted(whole.network, among),
        slope=whole.slope[among],
        startup=whole.startup[among],
        busy=whole.busy[among],
    )
    owners = (plan_owners_by_paper if finding.whole_keys else plan_owners)(census, problem)
    replies = [_reply(match, finding, owners.rule) for match in job.steps_of(plan.Match)]
    routing = ByReplies(finding=finding, lanes=lanes_for(situation, sizes / 2))
    steps = _reducing(situation, routing, finding.sites, replies)
    text = f"owners: {shared.sum() / sizes.sum():.0%} of the partials' bytes are under shared keys"
    return Amendment([*replies, *steps], decisions=[text])


def _shared_bytes(census: Census) -> Floats:
    shared = np.zeros(census.site_count)
    for entry in census.classes:
        shared[entry.sites] += entry.sizes
    for pool in census.pools.values():
        shared += pool.sizes
    return shared


def _reply(match: Step, finding: KeyFinding, rule: OwnerRule) -> Step:
    return Step(
        id=f"reply.{match.site}",
        site=match.site,
        action=plan.Reply(finding=finding, rule=rule),
        inputs=[match.id],
        targets=_others(finding.sites, match.site),
    )


def _key_finding(situation: Situation, finding: KeyFinding) -> list[Step]:
    arbiters = sorted({shard.arbiter for shard in finding.shards})
    announcements = [
        Step(
            id=f"announce.{site}",
            site=site,
            action=plan.Announce(finding=finding),
            inputs=ids(situation.job.steps_of(plan.Combine, site=site)),
            targets=_others(arbiters, site),
        )
        for site in finding.sites
    ]
    action = plan.Match(finding=finding)
    matches = [
        Step(id=f"match.{site}", site=site, action=action, inputs=ids(announcements))
        for site in arbiters
    ]
    return [*announcements, *matches, decision("owners", matches, finding)]


def _reducing(
    situation: Situation, routing: Routing, holders: Sequence[str], replies: Sequence[Step]
) -> list[Step]:
    job, owners = situation.job, _owners(routing)
    routes, exchanges, reduces = {}, [], []
    for site in holders:
        inputs = ids([*job.steps_of(plan.Combine, site=site), *replies])
        inputs += [f"announce.{site}"] if replies else []
        route = routes[site] = Step(
            id=f"route.{site}", site=site, action=plan.Route(routing=routing), inputs=inputs
        )
        if targets := _others(owners, site):
            action = plan.Exchange(zstd_levels=_zstd_levels(situation, site, targets))
            exchanges.append(
                Step(
                    id=f"exchange.{site}",
                    site=site,
                    action=action,
                    inputs=[route.id],
                    targets=targets,
                )
            )
    part_numbers = count()
    for site in owners:
        own = [routes[site].id] if site in routes else []
        arriving = [step.id for step in exchanges if step.site != site]
        overlap = isinstance(routing, ByReplies) and not situation.world.profiles[site].batch
        scopes: list[Literal["local", "shared", "all"]] = (
            ["local", "shared"] if overlap else ["all"]
        )
        for keys in scopes:
            if isinstance(routing, ByPartition):
                parts = {n: n for n, owner in enumerate(routing.owners) if owner == site}
            else:
                parts = {lane: next(part_numbers) for lane in range(routing.lanes[site])}
            reduces.append(
                Step(
                    id=f"reduce.{site}.{keys}",
                    site=site,
                    action=plan.Reduce(keys=keys, parts=parts),
                    inputs=own if keys == "local" else own + arriving,
                )
            )
    return [*routes.values(), *exchanges, *reduces, *_finishing(situation, reduces)]


def _finishing(situation: Situation, makers: Sequence[Step]) -> list[Step]:
    """From the steps that make parts to the commit."""
    if not (target := situation.spec.output_site):
        return [decision("commit", makers)]
    deliveries = [
        Step(
            id=f"deliver.{site}",
            site=site,
            action=plan.Deliver(
                target=target, zstd_level=_zstd_levels(situation, site, [target])[target]
            ),
            inputs=ids(step for step in makers if step.site == site),
            targets=[target],
        )
        for site in _others(sorted({str(step.site) for step in makers}), target)
    ]
    collect = Step(id="collect", site=target, action=plan.Collect(), inputs=ids(deliveries))
    return [*deliveries, collect, decision("commit", [*makers, collect])]


def _owners(routing: Routing) -> list[str]:
    if isinstance(routing, ByHash):
        return sorted(routing.shares)
    if isinstance(routing, ByPartition):
        return sorted(set(routing.owners))
    return routing.finding.sites


def _zstd_levels(situation: Situation, site: str, targets: list[str]) -> dict[str, int | None]:
    if not choices_for(situation.spec).compress:
        return dict.fromkeys(targets)
    names, source = situation.names, situation.names.index(site)
    rates = topology.physical_network(situation).alone[source]
    results = situation.job.results_of(plan.Combine, site=site)
    ratio = Partials.total([r.partials for r in results if r.partials]).compression_ratio
    weight = EXCHANGE_CPU_WEIGHT / situation.profiles[source].slots
    return {name: topology.zstd_level(rates[names.index(name)], ratio, weight) for name in targets}


def _others(sites: Iterable[str], site: str | None) -> list[str]:
    return [name for name in sites if name != site]
