"""The controller's settings, from its file and its command line."""

from pathlib import Path
from typing import Self

from pydantic import Field, FilePath, model_validator

from ecmr.model import Duration, Model
from ecmr.serving import LogFormat

DAY = 86400


class Retention(Model):
    jobs: Duration = Field(90 * DAY, ge=60)
    """A job's record, report and logs, from its end. Its datasets stay."""
    files: Duration = Field(7 * DAY, ge=60)
    """A shipped file, from its last use."""
    audit: Duration = Field(400 * DAY, ge=60)


class ControllerConfig(Model):
    state: Path
    listen: str
    advertise: str | None = None
    """The address that agents and users reach it at, if it is not the one listened on."""
    database: str | None = Field(None, repr=False)
    certificate: FilePath | None = None
    key: FilePath | None = None
    ca: FilePath | None = None
    """Who signed `certificate`, if the system does not trust them already."""
    jobs_per_site: int = Field(4, ge=1)
    probe_every: Duration = Field(6 * 3600, ge=1)
    requests_per_second: float = Field(200, ge=0.1)
    """For each user, who may also send ten seconds' worth at once."""
    keep: Retention = Retention()
    log_format: LogFormat = "text"

    @model_validator(mode="after")
    def _certificate_is_whole(self) -> Self:
        if bool(self.certificate) != bool(self.key) or (self.ca and not self.certificate):
            raise ValueError("`certificate` and `key` go together, and `ca` needs both")
        return self
