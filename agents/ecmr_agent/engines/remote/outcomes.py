"""Takes in, on the agent, what a node has made of a job's programs."""

import posixpath
from collections.abc import Iterable

from ecmr.errors import ProgramError
from ecmr_agent.engines.base import Work
from ecmr_agent.engines.remote.programs import Outcome, StoredFile
from ecmr_agent.parallel import in_parallel

RENAMES_AT_ONCE = 8


def tell(work: Work, outcome: Outcome, parts_folder: str) -> None:
    """Passes on what the node has recorded. Raises its failure."""
    observer = work.observer
    for task, stderr in outcome.logs:
        observer.log(task, stderr.encode("latin-1"))
    if failure := outcome.failure:
        written = failure.stderr.encode("latin-1")
        raise ProgramError(failure.message, stderr=written, input_file=failure.input_file)
    for group, name, amount in outcome.counters:
        observer.count(group, name, amount)
    for counter, amount in outcome.tallies.items():
        observer.tally(counter, amount)
    for split in outcome.left_out:
        observer.leave_out(split)
    for file in outcome.files:
        # A restarted agent may have taken it already.
        if not work.storage.stat(path := f"{work.folder}/written-{file.key}"):
            _take(work, file, parts_folder, posixpath.basename(path))
        observer.wrote(file.name, path)
    observer.busy(outcome.busy_s)


def take_parts(work: Work, outcomes: Iterable[Outcome], parts_folder: str) -> list[str]:
    def take(part: StoredFile) -> str:
        path = _take(work, part, parts_folder, posixpath.basename(part.name))
        work.observer.digested(path, part.digest)
        return path

    parts = [part for outcome in outcomes for part in outcome.parts]
    return in_parallel(take, parts, RENAMES_AT_ONCE, work.stop)


def _take(work: Work, file: StoredFile, folder: str, name: str) -> str:
    """Moves the file of the attempt that counts into the step's folder."""
    if folder != work.folder:
        work.storage.make_folder(work.folder)
    work.storage.delete(target := f"{work.folder}/{name}")
    work.storage.rename(f"{folder}/{file.key}", target)
    return target
