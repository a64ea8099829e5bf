"""What a finished job teaches the planner about its next run."""

import hashlib

from ecmr import plan
from ecmr.errors import BadRequestError
from ecmr.results import Partials, StepResult
from ecmr.spec import JobSpec
from ecmr_controller.plans.forecast import outlook, way_of_running
from ecmr_controller.plans.model import Job, Lesson, Samples, SiteLesson, Situation
from ecmr_controller.plans.rates import site_seconds
from ecmr_controller.plans.reduce_steps import real_partials
from ecmr_controller.plans.splits import cut_splits
from ecmr_controller.plans.strategies import choices_for

KEPT_SAMPLES = 5


def signature(spec: JobSpec) -> str:
    """The same for runs of the same programs, whatever their input, output and strategy."""
    programs = {"mapper", "combiner", "reducer", "partitioner", "files", "conf"}
    text = f"{spec.model_dump_json(include=programs)} {spec.reducers == 0}"
    return hashlib.sha256(text.encode()).hexdigest()


def learn(job: Job, before: Lesson) -> Lesson:
    situation = Situation(job)
    partials = real_partials(situation)
    sites = {
        name: _site_lesson(situation, name, own, before.sites.get(name, SiteLesson()))
        for name, own in zip(job.sites, partials, strict=True)
    }
    update = {"sites": before.sites | sites} | _shapes(job, Partials.total(partials), before)
    lesson = before.model_copy(update=update)
    if (unexplained_s := _unexplained_seconds(job, lesson)) is None:
        return lesson
    way = way_of_running(job.spec)
    blended = (unexplained_s + before.unexplained_s.get(way, unexplained_s)) / 2
    return lesson.model_copy(update={"unexplained_s": before.unexplained_s | {way: blended}})


def _site_lesson(
    situation: Situation, name: str, partials: Partials, before: SiteLesson
) -> SiteLesson:
    job, profile = situation.job, situation.world.profiles[name]
    maps, reduces = (job.results_of(action, site=name) for action in (plan.Map, plan.Reduce))
    mapped = sum(result.input_bytes for result in maps)

    def samples(results: list[StepResult]) -> Samples:
        """A batch site pays its start-up for each step."""
        groups = [[result] for result in results] if profile.batch else [results]
        return [
            (sum(r.input_bytes for r in group), site_seconds(profile, group)) for group in groups
        ]

    def extended(old: Samples, new: Samples) -> Samples:
        return [*old, *(sample for sample in new if sample[0])][-KEPT_SAMPLES:]

    combines = job.results_of(plan.Combine, site=name)
    typical = mapped and combines and choices_for(job.spec).combine_at_site
    return SiteLesson(
        map=extended(before.map, samples(maps)),
        combine=[(mapped, sum(r.seconds for r in combines))] if typical else before.combine,
        reduce=extended(before.reduce, samples(reduces)),
        partial_ratio=partials.bytes / mapped if typical else before.partial_ratio,
    )


def _shapes(job: Job, partials: Partials, before: Lesson) -> dict[str, float]:
    mapped = sum(result.input_bytes for result in job.results_of(plan.Map))
    makers = job.results_of(plan.Reduce if job.spec.reducers else plan.Map)
    output = sum(part.size for result in makers for part in result.parts)
    if not job.spec.reducers:
        return {"partial_ratio": output / mapped} if mapped else {}
    if not (mapped and partials.bytes and choices_for(job.spec).combine_at_site):
        return {}
    shapes = {
        "partial_ratio": partials.bytes / mapped,
        "output_ratio": output / partials.bytes,
        "record_bytes": partials.bytes / partials.keys,
        "compression_ratio": partials.compression_ratio,
        "blind_runs": before.blind_runs + 1,
    }
    if partials.key_bytes:
        shapes["key_bytes"] = partials.key_bytes / partials.keys
    if job.steps_of(plan.Match):
        routed = [result.routed for result in job.results_of(plan.Route) if result.routed]
        moved = sum(entry.leaving_bytes for entry in routed)
        shared = moved + sum(entry.kept_bytes for entry in routed)
        shapes["shared_share"] = shared / (shared + sum(entry.local_bytes for entry in routed))
        shapes["moved_share"] = moved / max(shared, 1)
        shapes |= {"shared_among_bytes": partials.bytes, "blind_runs": 0}
    return shapes


def _unexplained_seconds(job: Job, lesson: Lesson) -> float | None:
    """The run's time less what the model gives for it, knowing all that the run taught."""
    assert job.world
    assert job.placed_at is not None
    assert job.committed_at is not None
    fresh = Situation(
        job.model_copy(
            update={
                "world": job.world.model_copy(update={"lesson": lesson}),
                "steps": {step.id: step for step in job.steps_of(plan.Prepare)},
                "spent_bytes": 0,
                "spent_cost": 0,
            }
        )
    )
    try:
        modelled_s = outlook(fresh, cut_splits(fresh), job.placed_at).modelled_s
    except BadRequestError:
        return None
    return job.committed_at - job.placed_at - modelled_s
