"""The controller's settings, from its file and its command line."""

from pathlib import Path
from typing import Self

from pydantic import Field, FilePath, model_validator

from ecmr.model import Duration, Model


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

    @model_validator(mode="after")
    def _certificate_is_whole(self) -> Self:
        if bool(self.certificate) != bool(self.key) or (self.ca and not self.certificate):
            raise ValueError("`certificate` and `key` go together, and `ca` needs both")
        return self
