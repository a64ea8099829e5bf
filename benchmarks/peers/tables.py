"""Table B's cells, whichever of them exist, as Markdown and as a chart."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

from benchmarks.strategies_table import OTHERS_COLOUR, OUR_COLOUR, table
from ecmr.model import MIB

Cell = Mapping[str, Any]

_TITLES = {
    "embedded-auto": "ECMR embedded, auto",
    "embedded-unbalanced": "ECMR embedded, no balancing",
    "hadoop-auto": "ECMR hadoop, auto",
    "hadoop-unbalanced": "ECMR hadoop, no balancing",
    "distcp": "DistCp and one job",
    "stretched": "Stretched Hadoop",
    "spark": "Spark",
}
_HADOOP_PEERS = ("distcp", "stretched")
# The title; the best of which peers, by which figure; over which of ours, by which figure.
_RATIOS = [
    ("time: best Hadoop peer / hadoop auto", _HADOOP_PEERS, "seconds", "hadoop-auto", "seconds"),
    ("time: Spark / embedded auto", ["spark"], "seconds", "embedded-auto", "seconds"),
    (
        "time: Spark once its executors are up / embedded auto",
        ["spark"],
        "seconds_once_ready",
        "embedded-auto",
        "seconds",
    ),
    (
        "bytes: best Hadoop peer / hadoop, no balancing",
        _HADOOP_PEERS,
        "bytes",
        "hadoop-unbalanced",
        "bytes",
    ),
    ("bytes: Spark / embedded, no balancing", ["spark"], "bytes", "embedded-unbalanced", "bytes"),
]


def _columns(cells: Sequence[Cell]) -> dict[tuple[float, str], dict[str, Cell]]:
    """For each rate and workload, the cells by contender."""
    keys = sorted({(cell["rate"], cell["workload"]) for cell in cells}, reverse=True)
    return {
        key: {cell["contender"]: cell for cell in cells if (cell["rate"], cell["workload"]) == key}
        for key in keys
    }


def _heading(rate: float, workload: str) -> str:
    return f"{workload}, rates x {rate:g}"


def _figures(cell: Cell | None) -> str:
    if cell is None:
        return ""
    ready = cell.get("seconds_once_ready")
    note = f" ({ready:.1f} once its executors are up)" if ready else ""
    return f"{cell['seconds']:.1f}{note} / {cell['bytes'] / MIB:.1f}"


def markdown(cells: Sequence[Cell]) -> str:
    columns = _columns(cells)
    sizes = {cell["workload"]: cell["input_bytes"] for cell in cells}
    figures = [["input, MiB", *(f"{sizes[workload] / MIB:.0f}" for _, workload in columns)]]
    figures += [
        [title, *(_figures(column.get(name)) for column in columns.values())]
        for name, title in _TITLES.items()
    ]
    workloads = sorted(sizes, reverse=True)
    rates = sorted({rate for rate, _ in columns}, reverse=True)
    summary = []
    for (title, peers, theirs, ecmr, ours), rate in product(_RATIOS, rates):
        ratios = {}
        for workload in workloads:
            column = columns.get((rate, workload), {})
            if ecmr in column and (rivals := column.keys() & peers):
                ratios[workload] = min(column[name][theirs] for name in rivals) / column[ecmr][ours]
        if ratios:
            each = [f"{ratios[name]:.2f}" if name in ratios else "" for name in workloads]
            summary.append([title, f"{rate:g}", *each, f"{geometric_mean(ratios.values()):.2f}"])
    return "\n\n".join(
        [
            table(["Seconds / WAN MiB", *(_heading(*key) for key in columns)], figures),
            table(["Ratio", "Rates x", *workloads, "geometric mean"], summary),
        ]
    )


def chart(cells: Sequence[Cell], path: Path) -> None:
    columns = _columns(cells)
    names = [name for name in _TITLES if any(name in column for column in columns.values())]
    titles = [_TITLES[name] for name in names]
    colours = [OUR_COLOUR if title.startswith("ECMR") else OTHERS_COLOUR for title in titles]
    size = (2.4 + 2.2 * len(columns), 1.4 + 0.42 * len(names))
    figure = Figure(figsize=size, layout="constrained")
    times, volumes = figure.subplots(2, len(columns), sharey=True, squeeze=False)
    for (key, column), time_axes, volume_axes in zip(columns.items(), times, volumes, strict=True):
        own = [column.get(name, {"seconds": 0, "bytes": 0}) for name in names]
        time_axes.barh(titles, [cell["seconds"] for cell in own], color=colours)
        time_axes.set_title(_heading(*key), fontsize=10)
        time_axes.set_xlabel("seconds")
        volume_axes.barh(titles, [cell["bytes"] / MIB for cell in own], color=colours)
        volume_axes.set_xlabel("WAN MiB")
    times[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
