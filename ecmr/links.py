"""How peers reach a site, and what a link probe finds."""

from typing import Literal

from pydantic import Field

from ecmr.model import Model


class Endpoint(Model):
    """What a site tells its peers. It passes through the controller, so it holds no secret."""

    address: str = Field(description="HOST:PORT of the agent's HTTPS port.")
    transport: Literal["https", "webhdfs", "scp"] = "https"
    options: dict[str, str] = Field(default_factory=dict, description="Read by the transport.")


class Peer(Model):
    site: str
    endpoint: Endpoint
    ticket: str = Field(repr=False, description="Opens one folder of the peer's HTTPS inbox.")


class Measurement(Model):
    """A probe's result, as the receiver saw it."""

    rate: float = Field(gt=0, description="Bytes a second.")
    bytes: int = Field(ge=0, description="What the probe itself sent.")
    method: Literal["iperf3", "transport"]
