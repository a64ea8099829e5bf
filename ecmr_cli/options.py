"""Options that several commands share, and the job request that they add up to."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ecmr.client import Client
from ecmr.compiling import compile_submission
from ecmr.download import relative_name
from ecmr.errors import BadRequestError
from ecmr.jobfile import JobFile
from ecmr.spec import Strategy
from ecmr.submission import Submission
from ecmr_cli.local_sites import local_sites

JobFileArgument = Annotated[Path, Argument(metavar="JOB.yaml", show_default=False)]
JobId = Annotated[str, Argument(metavar="ID", show_default=False)]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Sites = Annotated[
    list[str] | None,
    Option(
        "--site",
        metavar="NAME=DIR",
        help="Start a site on this machine, over this folder, for this command. Repeatable.",
    ),
]
Parameters = Annotated[
    list[str] | None,
    Option("--param", metavar="NAME=VALUE", help="Fills `${NAME}` in the job's paths. Repeatable."),
]
StrategyOption = Annotated[Strategy | None, Option("--strategy", help="Overrides the job's.")]
Compress = Annotated[
    bool | None,
    Option("--compress/--no-compress", help="Overrides the strategy.", show_default=False),
]
NoBalance = Annotated[bool, Option("--no-balance", help="Map every split where it lies.")]
NoCache = Annotated[bool, Option("--no-cache", help="Neither use nor keep copies of hot input.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an earlier result, once the new one is complete.")
]


def assignments(option: str, texts: Sequence[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts or []:
        name, equals, value = text.partition("=")
        if not (name and equals and value):
            raise BadRequestError(f"{option} {text}: write it as NAME=VALUE")
        if pairs.setdefault(name, value) != value:
            raise BadRequestError(f"{option} gives {name} twice")
    return pairs


@dataclass(frozen=True)
class JobRequest:
    job: JobFile
    folder: Path
    """Where the job's own files lie."""
    sites: dict[str, Path]
    overwrite: bool
    outputs: list[str]

    @classmethod
    def of(
        cls,
        job: JobFile,
        folder: Path,
        *,
        sites: Sequence[str] | None,
        strategy: Strategy | None = None,
        compress: bool | None = None,
        no_balance: bool = False,
        no_cache: bool = False,
        overwrite: bool = False,
    ) -> "JobRequest":
        folders = {n: Path(path).expanduser() for n, path in assignments("--site", sites).items()}
        update: dict[str, object] = {"strategy": strategy or job.strategy}
        if no_cache:
            update["cache"] = False
        if compress is not None:
            update["compress"] = compress
        # Local sites share this machine's cores, so moving splits cannot make them faster.
        if no_balance or (folders and update["strategy"] in (Strategy.AUTO, Strategy.ECMR)):
            update["balance"] = False
        if folders:
            # Output goes to a temporary place, so an absolute path names no real folder.
            job = job.with_paths(relative_name, {"output"})
        job = job.model_copy(update=update)
        # A mistake in the job is told before any process starts or any file is uploaded.
        draft = job.to_spec(folder, lambda path: hashlib.sha256(bytes(path)).hexdigest())
        return cls(job, folder, folders, overwrite, list(compile_submission(draft).outputs))

    @contextmanager
    def connected(self) -> Iterator[tuple[Client, Submission]]:
        with local_sites(self.sites) if self.sites else Client.from_file() as client:
            yield client, self.job.to_spec(self.folder, client.upload, overwrite=self.overwrite)
