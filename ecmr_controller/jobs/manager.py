"""The JobManager: feeds events to the state machine, and stores each change before it shows."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from ecmr.api import Dataset, JobState
from ecmr.errors import BadRequestError, ConflictError, EcmrError, NotFoundError, UnavailableError
from ecmr.protocol import Progress, Spend, StepReport
from ecmr.results import Failure
from ecmr.spec import JobSpec
from ecmr.streaming.settings import normalise
from ecmr_controller.catalogue import find_dataset, save_dataset
from ecmr_controller.changes import Changes, site_topic
from ecmr_controller.jobs import machine
from ecmr_controller.jobs.admission import next_to_start, sites_for
from ecmr_controller.links import LinkTable
from ecmr_controller.plans import lessons
from ecmr_controller.plans.model import Job, World
from ecmr_controller.plans.planner import committed_parts
from ecmr_controller.sites import SiteDirectory
from ecmr_controller.store import jobs as stored
from ecmr_controller.store.database import Database
from ecmr_controller.tokens import User, moment
from ecmr_controller.uploads import Uploads

log = logging.getLogger(__name__)


class JobManager:
    """Changes are made one at a time. `active` is replaced whole, so readers need no lock."""

    def __init__(
        self,
        database: Database,
        sites: SiteDirectory,
        links: LinkTable,
        uploads: Uploads,
        changes: Changes,
        jobs_per_site: int,
    ) -> None:
        self._database = database
        self._sites = sites
        self._links = links
        self._uploads = uploads
        self._changes = changes
        self._jobs_per_site = jobs_per_site
        self._lock = threading.Lock()
        self._is_stale = False
        self.active: dict[str, Job] = {}
        self.progress: dict[str, dict[str, Progress]] = {}
        self._reload()

    def submit(
        self, spec: JobSpec, user: User, idempotency_key: str | None, *, dry_run: bool = False
    ) -> Job:
        spec = normalise(spec)
        for file in spec.files:
            if file.sha256 and not self._uploads.has(file.sha256):
                raise BadRequestError(f"the file {file.name} has not been uploaded to /v1/files")
        with self._changing():
            with self._database.transaction() as connection:
                if first := idempotency_key and stored.job_with_key(
                    connection, user.name, idempotency_key
                ):
                    if first.spec != spec:
                        raise ConflictError(f"job {first.id} used this key for another request")
                    return self.active.get(first.id, first)
                replaced = None if dry_run else self._replaced(connection, spec, user)
            job = Job(
                id=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}",
                spec=spec,
                submitter=user.name,
                sites=sites_for(spec, self._sites.profiles),
                replaces=replaced and replaced.job,
                replaced_sites=[s for s in replaced.sites if s in self._sites.names]
                if replaced
                else [],
                dry_run=dry_run,
                submitted_at=time.time(),
            )
            with self._database.transaction() as connection:
                stored.add_job(connection, job, idempotency_key)
            self.active = self.active | {job.id: job}
            log.info("job %s: submitted by %s", job.id, user.name)
            self._admit()
        return self.active.get(job.id, job)

    def get(self, job_id: str, user: User, *, with_steps: bool = True) -> Job:
        if not (job := self.active.get(job_id)):
            with self._database.transaction() as connection:
                job = stored.load_job(connection, job_id, with_steps=with_steps)
        if not job or not user.may_see(job.submitter):
            raise NotFoundError(f"there is no job {job_id}")
        return job

    def listed(self, user: User, limit: int) -> list[Job]:
        with self._database.transaction() as connection:
            jobs = stored.latest_jobs(connection, user.scope, limit)
        return [self.active.get(job.id, job) for job in jobs if not job.dry_run]

    def cancel(self, job_id: str, user: User) -> Job:
        with self._changing():
            job = self._apply(self.get(job_id, user), machine.cancel)
            self._admit()
            return job

    def forget(self, job: Job) -> None:
        with self._changing(), self._database.transaction() as connection:
            stored.delete_job(connection, job.id)

    def report(self, site: str, report: StepReport) -> None:
        with self._changing():
            if job := self._running_at(site, report.job, report.step):
                self.progress.get(job.id, {}).pop(report.step, None)
                event = report.step, report.attempt, report.result
                if self._apply(
                    job, lambda job, now: machine.step_ended(job, *event, now)
                ).state.is_final:
                    self._admit()

    def note_progress(self, site: str, progress: Progress) -> None:
        if self._running_at(site, progress.job, progress.step):
            self.progress.setdefault(progress.job, {})[progress.step] = progress
            self._changes.announce(progress.job)

    def spend(self, site: str, request: Spend) -> None:
        with self._changing():
            job = self.active.get(request.job)
            if not job or job.state != JobState.RUNNING or site not in job.sites:
                raise NotFoundError(f"job {request.job} is not running at this site")
            self._apply(job, lambda job, _: machine.spend(job, site, request.target, request.bytes))

    def is_busy(self, site: str) -> bool:
        return any(site in job.sites for job in self.active.values())

    def check_unused(self, dataset: Dataset) -> None:
        if writer := self._writer_of(dataset.name):
            raise ConflictError(f"job {writer.id} is writing the dataset {dataset.name}")

    def reconcile(self) -> None:
        """The periodic pass over all that no message will bring: absent sites, and the queue."""
        with suppress(UnavailableError), self._changing():
            for job in list(self.active.values()):
                self._apply(job, self._noticing_absences)
            self._admit()

    def _noticing_absences(self, job: Job, now: float) -> Job:
        for site in {*job.sites, *job.replaced_sites}:
            if site not in self._sites.profiles:
                job = machine.site_removed(job, site, now)
            elif away_s := self._sites.away_seconds(site):
                job = machine.site_away(job, site, away_s, now)
        return job

    def _running_at(self, site: str, job_id: str, step_id: str) -> Job | None:
        job = self.active.get(job_id)
        return job if job and step_id in job.steps and job.steps[step_id].site == site else None

    def _writer_of(self, name: str) -> Job | None:
        writers = (job for job in self.active.values() if not job.dry_run)
        return next((job for job in writers if job.spec.output_path == name), None)

    def _replaced(self, connection: sa.Connection, spec: JobSpec, user: User) -> Dataset | None:
        name = spec.output_path
        if writer := self._writer_of(name):
            raise ConflictError(f"job {writer.id} is writing the output {name} already")
        dataset = find_dataset(connection, name)
        if dataset and not user.may_see(dataset.owner):
            raise ConflictError(f"the output {name} exists and belongs to another user")
        if dataset and not spec.overwrite:
            raise ConflictError(f"the output {name} exists; give --overwrite to replace it")
        return dataset

    def _admit(self) -> None:
        while job := next_to_start(self.active.values(), self._jobs_per_site):
            self._apply(job, self._starting)

    def _starting(self, job: Job, now: float) -> Job:
        profiles = self._sites.profiles
        if gone := set(job.sites) - profiles.keys():
            return machine.site_removed(job, min(gone), now)
        with self._database.transaction() as connection:
            lesson = stored.load_lesson(connection, lessons.signature(job.spec))
        profiles = {site: profiles[site] for site in job.sites}
        world = World(profiles=profiles, links=self._links.summary(profiles), lesson=lesson)
        return machine.start(job, world, now)

    def _apply(self, before: Job, event: Callable[[Job, float], Job]) -> Job:
        try:
            after = event(before, time.time())
        except EcmrError:
            raise
        except Exception:
            # The same event would fail again for ever, so the job must not wait for it.
            log.exception("job %s: planning failed", before.id)
            failure = Failure(message="the controller hit an internal error; see its log")
            after = machine.fail(before, failure, time.time())
        if after is before:
            return before
        with self._database.transaction() as connection:
            stored.save_changes(connection, before, after)
            if after.state != before.state:
                _update_catalogue(connection, after)
        if after.state == JobState.SUCCEEDED and not after.dry_run:
            self._learn_from(after)
        self._show(before, after)
        return after

    def _learn_from(self, job: Job) -> None:
        signature = lessons.signature(job.spec)
        try:
            with self._database.transaction() as connection:
                before = stored.load_lesson(connection, signature)
            lesson = lessons.learn(job, before)
            with self._database.transaction() as connection:
                stored.save_lesson(connection, signature, lesson)
            self._links.refine(job)
        except Exception:
            log.exception("job %s: cannot learn from it", job.id)

    def _show(self, before: Job, after: Job) -> None:
        if after.state != before.state:
            log.info("job %s: %s", after.id, after.state)
        if after.state.is_final:
            self.active = {name: job for name, job in self.active.items() if name != after.id}
            self.progress.pop(after.id, None)
            concerned = {*after.sites, *after.replaced_sites}
        else:
            self.active = self.active | {after.id: after}
            changed = (s for name, s in after.steps.items() if s is not before.steps.get(name))
            concerned = {str(step.site) for step in changed if step.status == "issued"}
        for topic in (after.id, *map(site_topic, concerned)):
            self._changes.announce(topic)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            try:
                if self._is_stale:
                    self._reload()
                yield
            except UnavailableError:
                # The lost transaction may have committed, so only the database knows the state.
                self._is_stale = True
                raise

    def _reload(self) -> None:
        with self._database.transaction() as connection:
            self.active = {job.id: job for job in stored.unfinished_jobs(connection)}
        self._is_stale = False


def _update_catalogue(connection: sa.Connection, job: Job) -> None:
    if job.committed_at and job.state in (JobState.COMMITTING, JobState.SUCCEEDED):
        dataset = Dataset(
            name=job.spec.output_path,
            job=job.id,
            owner=job.submitter,
            created_at=moment(job.committed_at),
            complete=job.state == JobState.SUCCEEDED,
            sites=job.output_sites,
            parts=committed_parts(job),
        )
        save_dataset(connection, dataset)
