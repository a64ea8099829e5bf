"""The planner's answer to each decision in a job's plan."""

from ecmr import plan
from ecmr.api import DatasetPart, JobState
from ecmr_controller.plans.forecast import forecast
from ecmr_controller.plans.map_steps import first_map_steps
from ecmr_controller.plans.model import Amendment, Decide, Job, Situation, Step, decision, ids
from ecmr_controller.plans.reduce_steps import exchange_steps, owner_steps
from ecmr_controller.plans.splits import cut_splits


def opening_steps(job: Job) -> list[Step]:
    takes_input = job.spec.sites or job.sites
    steps = [
        Step(
            id=f"prepare.{site}",
            site=site,
            action=plan.Prepare(
                spec=job.spec,
                submitter=job.submitter,
                inputs=job.spec.input_at(site) if site in takes_input else [],
                holds_output=site in job.output_sites,
                replaces=job.replaces,
                dry_run=job.dry_run,
            ),
        )
        for site in job.sites
    ]
    return [*steps, decision("placement", steps)]


def decide(job: Job, action: Decide, now: float) -> Amendment:
    situation = Situation(job)
    match action.question:
        case "placement" if job.dry_run:
            predicted = forecast(situation, cut_splits(situation), now)
            return Amendment(update={"forecast": predicted, "state": JobState.SUCCEEDED})
        case "placement":
            return first_map_steps(situation, cut_splits(situation), now)
        case "exchange":
            return exchange_steps(situation)
        case "owners":
            assert action.finding
            return owner_steps(situation, action.finding)
        case "commit":
            return _commit(job, now)
        case "finish":
            return Amendment(update={"state": JobState.SUCCEEDED})


def committed_parts(job: Job) -> list[DatasetPart]:
    parts = [
        DatasetPart(site=site, name=part.name, size=part.size)
        for site in job.output_sites
        for step in _part_makers(job, site)
        if step.result
        for part in step.result.parts
    ]
    return sorted(parts, key=lambda part: (len(part.name), part.name))


def _part_makers(job: Job, site: str) -> list[Step]:
    makers = plan.Reduce if job.spec.reducers else plan.Map
    return job.steps_of(makers, plan.Collect, site=site)


def _commit(job: Job, now: float) -> Amendment:
    steps = [
        Step(
            id=f"publish.{site}",
            site=site,
            action=plan.Publish(),
            inputs=ids(_part_makers(job, site)),
        )
        for site in job.output_sites
    ]
    if job.replaces:
        retire = plan.Retire(
            dataset=job.spec.output_path, job=job.replaces, submitter=job.submitter
        )
        steps += [
            Step(id=f"retire.{site}", site=site, action=retire)
            for site in job.replaced_sites
            if site not in job.output_sites
        ]
    return Amendment(
        [*steps, decision("finish", steps)],
        update={"state": JobState.COMMITTING, "committed_at": now},
    )
