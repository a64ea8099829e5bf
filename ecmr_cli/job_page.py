"""A job's dashboard page as one file."""

from pathlib import Path

from ecmr.client import Client


def write_job_page(client: Client, job: str, path: Path) -> None:
    from ecmr_controller.dashboard.pages import job_page

    page = job_page(client.status(job), client.report(job), client.logs(job))
    path.write_text(page, encoding="utf-8")
