"""What a step of a plan asks one site to do.

A step takes the files that the steps before it left at its own site, and the shipments that they
addressed to it. Actions never name those files, so the controller cannot relabel data.
"""

from typing import Annotated, Literal

from pydantic import Field

from ecmr.model import Model
from ecmr.owners import OwnerRule
from ecmr.spec import JobSpec


class InputFile(Model):
    path: str
    size: int = Field(ge=0)
    modified: int
    splittable: bool


class Split(Model):
    number: int
    """The task number, unique in the whole job."""
    file: InputFile
    start: int
    length: int


class Shard(Model):
    """The fingerprints from `first` up to the next shard's, and the site that matches them."""

    first: int
    arbiter: str


class KeyFinding(Model):
    bits: int = Field(ge=1, le=64)
    shards: list[Shard]
    sites: list[str]
    """The sites that take part; messages refer to a site by its place here."""
    whole_keys: bool
    """The paper's protocol: keys travel in place of fingerprints."""
    compress: bool


class Prepare(Model):
    """List the input, fetch the job's files and check whatever can be checked."""

    kind: Literal["prepare"] = "prepare"
    spec: JobSpec
    submitter: str
    inputs: list[str]
    holds_output: bool
    replaces: str | None
    """The job whose output may be overwritten."""
    dry_run: bool


class SendSplits(Model):
    kind: Literal["send-splits"] = "send-splits"
    target: str
    splits: list[Split]
    zstd_level: int | None


class Map(Model):
    """Map these splits, and any that were shipped here."""

    kind: Literal["map"] = "map"
    splits: list[Split]
    combine_each: bool


class Combine(Model):
    """Turn map output into partials, and measure them."""

    kind: Literal["combine"] = "combine"
    merge: bool


class Announce(Model):
    """Tell the arbiters which keys this site holds."""

    kind: Literal["announce"] = "announce"
    finding: KeyFinding


class Match(Model):
    """As an arbiter, find the keys that several sites hold."""

    kind: Literal["match"] = "match"
    finding: KeyFinding


class Reply(Model):
    """As an arbiter, tell each holder who owns its shared keys."""

    kind: Literal["reply"] = "reply"
    finding: KeyFinding
    rule: OwnerRule


class ByReplies(Model):
    kind: Literal["replies"] = "replies"
    finding: KeyFinding
    lanes: dict[str, int]
    """How many reduce tasks each site runs side by side."""


class ByHash(Model):
    kind: Literal["hash"] = "hash"
    shares: dict[str, float]
    lanes: dict[str, int]


class ByPartition(Model):
    kind: Literal["partition"] = "partition"
    owners: list[str]


Routing = Annotated[ByReplies | ByHash | ByPartition, Field(discriminator="kind")]


class Route(Model):
    """Divide the partials by the site and the task that will reduce them."""

    kind: Literal["route"] = "route"
    routing: Routing


class Exchange(Model):
    """Send routed records to their owners."""

    kind: Literal["exchange"] = "exchange"
    zstd_levels: dict[str, int | None]


class Reduce(Model):
    kind: Literal["reduce"] = "reduce"
    keys: Literal["local", "shared", "all"]
    parts: dict[int, int]
    """The part number for each lane or partition."""


class Deliver(Model):
    """Send finished parts to the site that the job names."""

    kind: Literal["deliver"] = "deliver"
    target: str
    zstd_level: int | None


class Collect(Model):
    """Take in delivered parts."""

    kind: Literal["collect"] = "collect"


class Publish(Model):
    """Move committed parts to the output folder."""

    kind: Literal["publish"] = "publish"


class Retire(Model):
    """Delete an overwritten dataset at a site that the new one does not use."""

    kind: Literal["retire"] = "retire"
    dataset: str
    job: str
    submitter: str


class Clean(Model):
    """Stop the job's work and delete all it left."""

    kind: Literal["clean"] = "clean"


SiteAction = (
    Prepare
    | SendSplits
    | Map
    | Combine
    | Announce
    | Match
    | Reply
    | Route
    | Exchange
    | Reduce
    | Deliver
    | Collect
    | Publish
    | Retire
    | Clean
)
