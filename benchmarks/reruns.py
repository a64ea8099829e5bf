"""Reruns with `incremental: true`, against a cold run."""

import argparse
import json
import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks import bed
from benchmarks.peers.workload import Text, Workload
from deploy.testbed.handle import SITES
from ecmr.model import MIB
from harness.cluster import Cluster, wait_until
from harness.inputs import DEFAULT_CACHE

DAYS = 30
NEW_SHARE = 0.01
FILE_BYTES = 16 * MIB
SLOW_RATE = 0.1
GROWING, MOVING = ["wordcount", "inverted-index"], ["wordcount", "sessions"]
PARTS = ["growing", "moving", "slow", "daily"]

Row = dict[str, Any]


def cut(data: bytes, ends: Sequence[float]) -> list[bytes]:
    """Cuts at the first line end after each offset."""
    bounds = [0, *(data.find(b"\n", int(end)) + 1 or len(data) for end in ends), len(data)]
    return [data[start:stop] for start, stop in pairwise(bounds)]


def laid_out(workload: Workload, scale: float, *, in_days: bool) -> dict[str, list[Path]]:
    """Each site's input as 31 equal days, or as old files and a last one with 1% of it."""
    folder = DEFAULT_CACHE / f"reruns-{workload.name}-{scale:g}-{'days' if in_days else 'new'}"
    if not folder.exists():
        shutil.rmtree(draft := folder.with_name(f".{folder.name}"), ignore_errors=True)
        for site, files in workload.files.items():
            data = b"".join(map(Path.read_bytes, files))
            old = int(len(data) * (1 - NEW_SHARE))
            days = [len(data) * day / (DAYS + 1) for day in range(1, DAYS + 1)]
            ends = days if in_days else [*range(FILE_BYTES, old, FILE_BYTES), old]
            (draft / site).mkdir(parents=True)
            for number, piece in enumerate(cut(data, ends)):
                (draft / site / f"{number:04d}.txt").write_bytes(piece)
        draft.rename(folder)
    return {site: sorted((folder / site).iterdir()) for site in SITES}


class Runs:
    """One workload's runs on one testbed."""

    def __init__(self, testbed: bed.Bed, workload: Workload, case: str, rate: float) -> None:
        self._testbed, self._workload, self._case, self._rate = testbed, workload, case, rate
        self.digest = 0

    def run(self, kind: str, paths: str | list[str], *, check: int | None = None) -> Row:
        fields = {"input": paths, "output": bed.new_output(), "incremental": kind != "cold"}
        fields["name"] = f"{self._workload.name} {self._case}"
        timed = self._testbed.run(self._workload.folder, self._workload.job | fields)
        self.digest, report = self._testbed.take_digest(timed.outputs[0]), timed.report
        if check not in (None, self.digest):
            raise SystemExit(f"{self._workload.name}, {kind}: another result than a cold run's")
        row = {
            "workload": self._workload.name,
            "case": self._case,
            "rate": self._rate,
            "run": kind,
            "seconds": round(report.makespan_s, 2),
            "read": report.input_bytes_read,
            "bytes": report.wan_bytes.total,
            "keys": report.wan_bytes.keys,
            "interface_bytes": timed.interface_bytes,
        }
        print(json.dumps(row), flush=True)
        return row


def growing(
    testbed: bed.Bed, workload: Workload, scale: float, rate: float, pairs: int
) -> Iterator[Row]:
    """The cold runs alternate with first runs, all on the old files."""
    files, runs = laid_out(workload, scale, in_days=False), Runs(testbed, workload, "1% new", rate)
    old, new = f"{workload.name}-old", f"{workload.name}-new"
    testbed.put(old, {site: own[:-1] for site, own in files.items()})
    testbed.put(new, {site: own[-1:] for site, own in files.items()})
    os.sync()
    for _ in range(pairs):
        yield runs.run("cold", old)
        testbed.client.forget()
        yield runs.run("first", old, check=runs.digest)
    if pairs:
        yield runs.run("unchanged", old, check=runs.digest)
    else:
        yield runs.run("first", old)
    yield runs.run("rerun", [old, new], check=workload.digest)


def moving(testbed: bed.Bed, workload: Workload, scale: float) -> Iterator[Row]:
    runs, folder = Runs(testbed, workload, "window", 1), f"{workload.name}-days"
    testbed.put(folder, laid_out(workload, scale, in_days=True))
    os.sync()
    first, second = (f"{folder}/{{{day:04d}..{day + DAYS - 1:04d}}}.txt" for day in (0, 1))
    yield runs.run("first", first)
    yield runs.run("rerun", second)
    yield runs.run("cold", second, check=runs.digest)


def daily(workload: Workload, reruns: int) -> str:
    """A window of 30 days with 32 KiB a day and site, at two sites on loopback."""
    seconds, sizes, sites = [], [], SITES[:2]
    with tempfile.TemporaryDirectory() as home, Cluster(Path(home)) as cluster:
        cluster.add_sites(*sites)
        for site in sites:
            ends = [32 * 1024 * day for day in range(1, DAYS + reruns + 1)]
            data = b"".join(map(Path.read_bytes, workload.files[site][:1]))
            for day, piece in enumerate(cut(data, ends)[:-1]):
                (cluster.root(site) / f"{day:04d}").write_bytes(piece)
        for day in range(reruns + 1):
            own = {"input": f"{{{day:04d}..{day + DAYS - 1:04d}}}", "output": f"out/{day}"}
            run = cluster.run(folder=workload.folder, **workload.job | own, incremental=True)
            assert run.status.state == "succeeded", run.status.failure
            seconds.append(run.report.makespan_s)
            if day in (10, reruns):
                wait_until(lambda: not cluster.leftovers())
                sizes.append(_settled_bytes([cluster.state(site) / "kept" for site in sites]))
    early, late = statistics.median(seconds[1:21]), statistics.median(seconds[-20:])
    return (
        f"Daily reruns: the first 20 take {early:.2f} s and the last 20 of {reruns} {late:.2f} s; "
        f"the sites keep {sizes[0]:,} B after 10 and {sizes[-1]:,} B after the last"
    )


def _settled_bytes(folders: Sequence[Path]) -> int:
    """Waits until each shelf has let go of the last job."""
    indexes = [index for folder in folders for index in folder.glob("*/index")]
    wait_until(lambda: not any(b'"pins"' in index.read_bytes() for index in indexes))
    seen = [-1]

    def is_steady() -> bool:
        seen.append(sum(file.stat().st_size for f in folders for file in f.rglob("*/*/*")))
        return seen[-1] == seen[-2]

    wait_until(is_steady)
    return seen[-1]


def table(rows: Sequence[Row]) -> str:
    lines = [
        "| Workload | Case | Rates x | Run | Input read, MiB | Seconds | WAN KiB | On interfaces |"
        " Against cold |",
        "|---" * 9 + "|",
    ]
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault((row["workload"], row["case"], row["rate"], row["run"]), []).append(row)

    def median(key: tuple[Any, ...], name: str) -> float:
        return float(statistics.median(row[name] for row in groups[key]))

    for key in groups:
        cold, against = (*key[:3], "cold"), ""
        if cold in groups and key != cold:
            # `auto` may buy time with bytes, which must not flatter a rerun.
            rivals = groups[cold] + (groups[*key[:3], "first"] if key[3] != "first" else [])
            sent = median(key, "bytes") / min(row["bytes"] for row in rivals)
            time = median(key, "seconds") / median(cold, "seconds")
            against = f"{time:.0%} of the time, {sent:.1%} of the bytes"
        figures = f"{median(key, 'read') / MIB:.1f} | {median(key, 'seconds'):.1f}"
        sizes = " | ".join(f"{median(key, n) / 1024:,.0f}" for n in ("bytes", "interface_bytes"))
        lines.append(f"| {' | '.join(map(str, key))} | {figures} | {sizes} | {against} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reruns", description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="the share of each input to use")
    parser.add_argument("--pairs", type=int, default=2, help="of a cold and a first run")
    parser.add_argument("--reruns", type=int, default=100)
    options = parser.parse_args()
    scale, rows = options.scale, []
    (peers := DEFAULT_CACHE / "results" / f"peers-{scale:g}").mkdir(parents=True, exist_ok=True)
    workloads = {name: Text(name, scale, peers) for name in {*GROWING, *MOVING}}
    for name in GROWING:
        laid_out(workloads[name], scale, in_days=False)
    for name in MOVING:
        laid_out(workloads[name], scale, in_days=True)
    if {"growing", "moving"} & set(options.parts):
        with bed.table_4(capped=False) as testbed:
            for name in GROWING if "growing" in options.parts else []:
                rows += growing(testbed, workloads[name], scale, 1, options.pairs)
            for name in MOVING if "moving" in options.parts else []:
                rows += moving(testbed, workloads[name], scale)
    if "slow" in options.parts:
        with bed.table_4(capped=False, rate=SLOW_RATE) as testbed:
            for name in GROWING:
                rows += growing(testbed, workloads[name], scale, SLOW_RATE, pairs=0)
    print(table(rows))
    if "daily" in options.parts:
        print(daily(workloads["wordcount"], options.reruns))


if __name__ == "__main__":
    main()
