"""Table B: ECMR against DistCp, a stretched Hadoop cluster and Spark, on the testbed.

Each measured cell is kept as JSON and skipped the next time.
"""

import argparse
import json
from collections.abc import Collection, Mapping
from itertools import product
from pathlib import Path

from benchmarks import bed
from benchmarks.inputs import DEFAULT_CACHE
from benchmarks.peers import tables, tools
from benchmarks.peers.contenders import GROUPS, NAMES, TEACHERS, silence_agents
from benchmarks.peers.workload import Run, Workload

WORKLOADS = ["wordcount", "inverted-index"]
RATES = [1, 0.1]
# The sites share one small machine, so one container a step is fastest, as it is for the peers.
AGENT_TUNING = {"hadoop": {"engine": {"uber_below": "1GiB"}}}


def measure(
    engine: str, rate: float, due: Mapping[Workload, Collection[str]], folder: Path
) -> None:
    """On one testbed, the contenders that are due for each workload and need this engine."""
    plan = [
        (group, workloads)
        for group in GROUPS
        if group.engine == engine
        and (workloads := [one for one in due if any(name in due[one] for name in group.names)])
    ]
    if not plan:
        return
    agent = AGENT_TUNING.get(engine)
    with bed.table_4(engine, capped=False, rate=rate, tools=tools.FOLDER, agent=agent) as testbed:
        for workload in {workload for _, workloads in plan for workload in workloads}:
            testbed.put(workload.name, workload.files)
        for group, workloads in plan:
            if not group.is_ecmr:
                silence_agents(testbed)
            with group.start(testbed, workloads) as runners:
                for workload in workloads:
                    for name, runner in zip(group.names, runners, strict=True):
                        if name in due[workload]:
                            keep(folder, workload, rate, name, runner(workload))


def keep(folder: Path, workload: Workload, rate: float, name: str, run: Run) -> None:
    title = f"{workload.name}, rate {rate:g}, {name}"
    if run.digest != workload.digest:
        raise SystemExit(f"{title}: another result than one machine's")
    print(f"{title}: {run.seconds:.1f} s, {run.interface_bytes:,} B", flush=True)
    cell = {"workload": workload.name, "rate": rate, "contender": name}
    cell |= {"input_bytes": int(workload.sizes.sum()), "seconds": run.seconds}
    cell |= {"bytes": run.interface_bytes} | run.details
    cell_path(folder, workload, rate, name).write_text(json.dumps(cell))


def cell_path(folder: Path, workload: Workload, rate: float, name: str) -> Path:
    return folder / f"{workload.name}-{rate:g}-{name}.json"


def measure_all(options: argparse.Namespace, folder: Path) -> None:
    workloads = [Workload(name, options.scale, folder) for name in options.workloads]
    tools.fetch()
    if options.only == "fetch":
        return
    for rate, engine in product(options.rates, ("embedded", "hadoop")):
        due = {}
        for workload in workloads:
            names = {
                name
                for name in options.contenders
                if options.again or not cell_path(folder, workload, rate, name).exists()
            }
            due[workload] = names | {TEACHERS[name] for name in names & TEACHERS.keys()}
        measure(engine, rate, due, folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--rates", nargs="+", type=float, default=RATES, help="times Table 4's")
    parser.add_argument("--contenders", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--scale", type=float, default=1, help="the share of each input to use")
    parser.add_argument("--again", action="store_true", help="measure kept cells anew")
    parser.add_argument("--results", type=Path, default=DEFAULT_CACHE / "results")
    parser.add_argument(
        "--only",
        choices=["fetch", "tables"],
        help="start no testbed: get the inputs and Spark, or print the kept cells",
    )
    options = parser.parse_args()
    folder = options.results / f"peers-{options.scale:g}"
    folder.mkdir(parents=True, exist_ok=True)
    if options.only != "tables":
        measure_all(options, folder)
    if cells := [json.loads(path.read_text()) for path in folder.glob("*.json")]:
        print(tables.markdown(cells))
        tables.chart(cells, folder / "peers.svg")
        print(f"\nCells and the chart are in {folder}")


if __name__ == "__main__":
    main()
