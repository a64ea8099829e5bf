"""Which sites a job runs at, and which queued job starts next."""

from collections import Counter
from collections.abc import Collection

from ecmr.api import JobState
from ecmr.errors import BadRequestError
from ecmr.spec import JobSpec
from ecmr_controller.plans.model import Job


def sites_for(spec: JobSpec, joined: Collection[str]) -> list[str]:
    with_input = list(spec.input) if isinstance(spec.input, dict) else []
    if spec.sites and (left_out := set(with_input) - set(spec.sites)):
        raise BadRequestError(f"`input` names site {min(left_out)}, which `sites` leaves out")
    names = {*(spec.sites or with_input or joined), *filter(None, [spec.output_site])}
    if not joined:
        raise BadRequestError("no site has joined yet; start one with `ecmr site add NAME`")
    if unknown := names - set(joined):
        raise BadRequestError(
            f"no site named {min(unknown)} has joined; the sites are {', '.join(joined)}"
        )
    return sorted(names)


def next_to_start(jobs: Collection[Job], jobs_per_site: int) -> Job | None:
    """Users with the fewest running jobs go first, and a job that waits holds its sites' places."""
    running = [job for job in jobs if job.state != JobState.QUEUED]
    by_site = Counter(site for job in running for site in job.sites)
    by_user = Counter(job.submitter for job in running)
    reserved: set[str] = set()
    queued = (job for job in jobs if job.state == JobState.QUEUED)
    for job in sorted(queued, key=lambda job: (by_user[job.submitter], job.submitted_at)):
        if job.dry_run or all(by_site[s] < jobs_per_site and s not in reserved for s in job.sites):
            return job
        reserved.update(job.sites)
    return None
