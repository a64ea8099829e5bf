"""`run` and `streaming`."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ecmr.api import JobState, JobStatus
from ecmr.client import Client
from ecmr.documents import validated
from ecmr.download import check_destination, destinations, download
from ecmr.errors import BadRequestError, ConflictError, NotFoundError
from ecmr.jobfile import JobFile, load_job
from ecmr.streaming.arguments import parse_streaming_arguments
from ecmr_cli import display, options
from ecmr_cli.following import exit_unless_succeeded, follow
from ecmr_cli.job_page import write_job_page
from ecmr_cli.options import JobRequest

app = typer.Typer()

Out = Annotated[
    Path | None, Option(metavar="DIR", help="Collect the result here, as `part-*` and `_SUCCESS`.")
]
ReportFile = Annotated[Path | None, Option(metavar="FILE", help="Write the report here, as JSON.")]
PageFile = Annotated[Path | None, Option(metavar="FILE", help="Write the job's page here.")]
Detach = Annotated[bool, Option("--detach", help="Print the job's id and do not wait.")]
IdempotencyKey = Annotated[
    str | None, Option(metavar="KEY", help="A repeat with this key follows the first job.")
]


@dataclass(frozen=True)
class _Outputs:
    out: Path | None
    report: Path | None
    html: Path | None
    detach: bool


@app.command()
def run(
    job_file: options.JobFileArgument,
    site: options.Sites = None,
    strategy: options.StrategyOption = None,
    param: options.Parameters = None,
    out: Out = None,
    report: ReportFile = None,
    html: PageFile = None,
    overwrite: options.Overwrite = False,
    detach: Detach = False,
    compress: options.Compress = None,
    no_balance: options.NoBalance = False,
    no_cache: options.NoCache = False,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Run a job and wait for it."""
    request = JobRequest.of(
        load_job(job_file, options.assignments("--param", param)),
        job_file.parent,
        sites=site,
        strategy=strategy,
        compress=compress,
        no_balance=no_balance,
        no_cache=no_cache,
        overwrite=overwrite,
    )
    _run(request, _Outputs(out, report, html, detach), idempotency_key)


@app.command()
def streaming(
    arguments: Annotated[list[str], Argument(metavar="-- HADOOP_STREAMING_ARGS")],
    site: options.Sites = None,
    strategy: options.StrategyOption = None,
    param: options.Parameters = None,
    out: Out = None,
    report: ReportFile = None,
    html: PageFile = None,
    overwrite: options.Overwrite = False,
    detach: Detach = False,
    compress: options.Compress = None,
    no_balance: options.NoBalance = False,
    no_cache: options.NoCache = False,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Run a job from an existing Hadoop Streaming command line, given after `--`."""
    job = validated(JobFile, parse_streaming_arguments(arguments), "the Streaming arguments")
    request = JobRequest.of(
        job.with_parameters(options.assignments("--param", param)),
        Path(),
        sites=site,
        strategy=strategy,
        compress=compress,
        no_balance=no_balance,
        no_cache=no_cache,
        overwrite=overwrite,
    )
    _run(request, _Outputs(out, report, html, detach), idempotency_key)


def follow_own_job(client: Client, job: str) -> JobStatus:
    """Ctrl-C cancels the job, and waits until the sites have cleaned up."""
    try:
        return follow(client, job)
    except KeyboardInterrupt:
        display.note(f"ecmr: cancelling job {job}")
        with suppress(ConflictError):
            client.cancel(job)
        client.wait(job)
        raise


def _run(request: JobRequest, outputs: _Outputs, idempotency_key: str | None) -> None:
    files = [file for file in (outputs.report, outputs.html) if file]
    if outputs.detach and (request.sites or outputs.out or files):
        raise BadRequestError(
            "--detach does not wait, so it takes no --site, --out, --report or --html"
        )
    folders = destinations(outputs.out, request.outputs) if outputs.out else {}
    for folder in folders.values():
        check_destination(folder, overwrite=request.overwrite)
    for file in files:
        if file.is_dir() or not file.parent.is_dir():
            raise NotFoundError(f"cannot write {file}: name a file in a folder that exists")
    with request.connected() as (client, spec):
        job = client.submit(spec, idempotency_key).id
        if outputs.detach:
            print(job)
            return
        status = follow_own_job(client, job)
        report = client.report(job)
        try:
            if status.state == JobState.SUCCEEDED:
                display.note(display.summary(report))
                for dataset in status.outputs:
                    if folders:
                        download(client, dataset, folders[dataset], overwrite=request.overwrite)
                    elif request.sites:
                        # The local sites are about to go, and the result with them.
                        sys.stdout.buffer.writelines(client.read(dataset))
        finally:
            if outputs.report:
                outputs.report.write_text(report.model_dump_json(indent=2) + "\n", encoding="utf-8")
            if outputs.html:
                write_job_page(client, job, outputs.html)
    exit_unless_succeeded(status, lasting=not request.sites)
