"""A job as users see it: status, logs and report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from ecmr import api, plan
from ecmr.api import JobState
from ecmr.protocol import Progress
from ecmr.results import Shipment
from ecmr_controller.plans.forecast import site_inputs
from ecmr_controller.plans.model import Job, Situation, Step
from ecmr_controller.plans.placement import splits_of
from ecmr_controller.plans.splits import size_of
from ecmr_controller.plans.topology import egress_price
from ecmr_controller.tokens import moment

_ACTIVITIES = {
    "prepare": "prepare",
    "send-splits": "balance",
    "map": "map",
    "combine": "combine",
    "announce": "keys",
    "match": "keys",
    "reply": "keys",
    "route": "extract",
    "exchange": "exchange",
    "reduce": "reduce",
    "deliver": "delivery",
    "collect": "delivery",
    "publish": "commit",
    "retire": "commit",
    "clean": "clean",
}
# Steps of one kind that follow each other this closely show as one stretch.
_GAP_S = 0.05


def status(
    job: Job, progress: Mapping[str, Progress], is_away: Callable[[str], float]
) -> api.JobStatus:
    by_site = defaultdict(list)
    for step in job.steps.values():
        by_site[step.site].append(step)
    running = [] if job.state.is_final else job.sites
    sites = [_site_progress(job, name, by_site[name], progress, is_away) for name in running]
    reasons = [f"site {site.site}: {site.note}" for site in sites if site.note]
    if job.state == JobState.QUEUED:
        reasons = ["other jobs fill its sites"]
    return api.JobStatus(
        id=job.id,
        name=job.spec.name,
        submitter=job.submitter,
        state=job.state,
        outputs=[job.spec.output_path],
        submitted_at=moment(job.submitted_at),
        finished_at=moment(job.finished_at) if job.finished_at else None,
        waiting_for="; ".join(reasons),
        failure=job.failure,
        sites=sites,
    )


def logs(job: Job) -> list[api.SiteLog]:
    entries = []
    for step in sorted(job.steps.values(), key=lambda step: step.finished_at):
        if step.site and step.result:
            entries += [api.SiteLog(site=step.site, **dict(entry)) for entry in step.result.logs]
            if step.result.withheld:
                text = "(withheld by an export rule)"
                entries.append(api.SiteLog(site=step.site, task=step.id, text=text))
    return entries


def report(job: Job, now: float) -> api.Report:
    by_activity: Counter[str] = Counter()
    by_link: Counter[tuple[str, str]] = Counter()
    for step, shipment in _shipments(job):
        by_activity[_ACTIVITIES[step.action.kind]] += shipment.sent_bytes
        by_link[shipment.source, shipment.target] += shipment.sent_bytes
    counters: defaultdict[str, Counter[str]] = defaultdict(Counter)
    results = [(step, step.result) for step in job.steps.values() if step.result]
    for _, result in results:
        for group, values in result.counters.items():
            counters[group].update(values)
    profiles = job.world.profiles if job.world else {}
    return api.Report(
        id=job.id,
        name=job.spec.name,
        state=job.state,
        strategy=job.spec.strategy,
        makespan_s=(job.committed_at or job.finished_at or now) - job.submitted_at,
        wan_bytes=api.WanBytes(
            total=by_activity.total(),
            **{name: by_activity[name] for name in ("balance", "keys", "exchange", "delivery")},
        ),
        cost=sum(
            size * egress_price(profiles[source].egress_prices, target)
            for (source, target), size in by_link.items()
        ),
        links=[
            api.Flow(source=a, target=b, bytes=size) for (a, b), size in sorted(by_link.items())
        ],
        input_bytes_read=sum(result.input_bytes for result in job.results_of(plan.Map)),
        inputs=site_inputs(job),
        counters={group: dict(values) for group, values in counters.items()},
        withheld_by=sorted({str(step.site) for step, result in results if result.withheld}),
        timeline=_timeline(job),
        predicted=job.prediction,
        decisions=job.decisions,
        auto_would_save_bytes=_auto_would_save(job, by_activity["exchange"]),
        failure=job.failure,
    )


def _shipments(job: Job) -> list[tuple[Step, Shipment]]:
    return [(s, one) for s in job.steps.values() if s.result for one in s.result.shipments]


def _site_progress(
    job: Job,
    site: str,
    steps: list[Step],
    progress: Mapping[str, Progress],
    is_away: Callable[[str], float],
) -> api.SiteProgress:
    issued = [step for step in steps if step.status == "issued"]
    told = {step.id: progress[step.id] for step in issued if step.id in progress}
    total = done = 0.0
    for step in (step for step in steps if isinstance(step.action, plan.Map)):
        total += (size := size_of(splits_of(Situation(job), step)) + 1)
        done += size * (step.status == "done" or (told[step.id].fraction if step.id in told else 0))
    notes = [entry.note for entry in told.values() if entry.note]
    activities = dict.fromkeys(_ACTIVITIES[step.action.kind] for step in issued)
    return api.SiteProgress(
        site=site,
        activity=", ".join(activities) or "wait",
        mapped=done / total if total else float(job.placed_at is not None),
        note="offline" if is_away(site) else notes[0] if notes else "",
    )


def _timeline(job: Job) -> list[api.Activity]:
    """Sites give only durations, so that their clocks do not matter."""
    stretches = defaultdict(list)
    for step in job.steps.values():
        if step.site and step.result:
            end = step.finished_at - job.submitted_at
            key = step.site, _ACTIVITIES[step.action.kind]
            stretches[key].append((max(end - step.result.seconds, 0), end))
    timeline = []
    for (site, activity), spans in stretches.items():
        merged: list[tuple[float, float]] = []
        for start, end in sorted(spans):
            if merged and start <= merged[-1][1] + _GAP_S:
                first, last = merged.pop()
                start, end = first, max(last, end)
            merged.append((start, end))
        timeline += [
            api.Activity(site=site, activity=activity, start_s=round(a, 3), end_s=round(b, 3))
            for a, b in merged
        ]
    return sorted(timeline, key=lambda entry: (entry.site, entry.start_s))


def _auto_would_save(job: Job, exchanged: int) -> int | None:
    if job.spec.reducers in ("auto", 0) or not job.world or job.state != JobState.SUCCEEDED:
        return None
    lesson = job.world.lesson
    partials = [result.partials for result in job.results_of(plan.Combine) if result.partials]
    shared_share = lesson.shared_share_of(sum(entry.bytes for entry in partials)) or 0
    # A byte for each key, and the shared records if an `auto` run has shown their share.
    needed = sum(
        entry.keys + shared_share * lesson.moved_share * entry.bytes / entry.compression_ratio
        for entry in partials
    )
    return max(round(exchanged - needed), 0)
