"""The testbed as the benchmarks use it: Table 4's links and CPU shares, and timed runs."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from deploy.testbed.handle import SITES, Cluster, SiteSettings, start
from ecmr.api import Report
from ecmr.jobfile import JobFile

UP = np.array([1.5, 2, 1, 0.5]) * 1e6
DOWN = np.array([2, 2.5, 1.5, 1]) * 1e6
CORES = np.array([12, 5, 5, 3])
# The rest is for the controller, its database and the kernel's shaping.
CPUS = np.round(CORES / CORES.sum() * 0.9 * (os.cpu_count() or 1), 2)
# What TCP carries of a shaped rate, after headers.
GOODPUT = 0.96

_DIGEST_PARTS = """
import glob, sys, xxhash
lines = (line[:-1] for part in glob.glob(sys.argv[1] + "/part-*") for line in open(part, "rb"))
print(sum(map(xxhash.xxh3_64_intdigest, lines)))
"""


def digest(lines: Iterable[bytes]) -> int:
    """The same for the same lines in any order."""
    return sum(map(xxhash.xxh3_64_intdigest, lines))


@dataclass(frozen=True)
class Timed:
    report: Report
    outputs: list[str]
    interface_bytes: int
    """Sent by all sites, headers and control traffic included."""


class Bed:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.client = cluster.client

    def put(self, folder: str, files: Mapping[str, Iterable[Path]]) -> None:
        for site, own in files.items():
            self.cluster.put(site, folder, {f"{n:04d}.txt": path for n, path in enumerate(own)})

    def submit(self, folder: Path, fields: Mapping[str, Any]) -> str:
        """No run may profit from splits that an earlier one left behind."""
        job = JobFile.model_validate({**fields, "cache": False})
        return self.client.submit(job.to_spec(folder, self.client.upload)).id

    def run(self, folder: Path, fields: Mapping[str, Any]) -> Timed:
        before = self._sent()
        status = self.client.wait(self.submit(folder, fields))
        if status.failure:
            raise SystemExit(f"{status.failure.headline}\n{status.failure.stderr}")
        return Timed(self.client.report(status.id), status.outputs, self._sent() - before)

    def take_digest(self, dataset: str) -> int:
        """Computed at the embedded sites, as fetching would cross the slow links. Removes it."""
        command = ("/opt/ecmr/bin/python", "-c", _DIGEST_PARTS, f"/data/{dataset}")
        total = sum(int(self.cluster.execute(site, *command)) for site in self.cluster.sites)
        self.client.remove(dataset)
        return total

    def _sent(self) -> int:
        return sum(self.cluster.traffic(site).sent for site in self.cluster.sites)


def new_output() -> str:
    return f"out-{uuid.uuid4().hex[:8]}"


@contextmanager
def table_4(
    engine: str = "embedded", *, capped: bool = True, probed: bool = False
) -> Iterator[Bed]:
    """Unless `probed`, the sites state their link rates, which saves the probes' minutes."""
    sites = {}
    for site, up, down, cpus in zip(SITES, UP, DOWN, CPUS, strict=True):
        stated = {"up": up * GOODPUT, "down": down * GOODPUT, "probes": {"enabled": False}}
        sites[site] = SiteSettings(
            engine=engine, up=up, down=down, cpus=cpus * capped, agent={} if probed else stated
        )
    with start(sites) as cluster:
        yield Bed(cluster)
