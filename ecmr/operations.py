"""What the REST API gives to operators: health, checks, draining and the audit log."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from ecmr.model import Model


class Health(Model):
    status: Literal["ok"] = "ok"


class Check(Model):
    site: str
    name: str
    outcome: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""


class Drain(Model):
    running: list[str] = Field(description="The jobs that have yet to end at the site.")


class AuditEntry(Model):
    id: int
    at: datetime
    actor: str = Field(description="A user; for what a job does, its submitter.")
    action: str
    subject: str
    job: str | None
    detail: str
