"""The strategies as contenders, and their rows as Markdown and as a chart."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from matplotlib.figure import Figure

from ecmr.model import MIB

AUTO, UNBALANCED, TEACHER = OURS = "auto", "auto, no balancing", "ecmr, no balancing"
_STRATEGIES = ["paper", "paper-wb", "hierarchical", "geo-hadoop", "centralized"]
COMPRESSED = [f"{name} + zstd" for name in _STRATEGIES]
BASELINES = _STRATEGIES + COMPRESSED
USUAL = ["paper", *COMPRESSED]
QUICK = ["paper", "paper + zstd", "hierarchical + zstd"]
OUR_COLOUR, OTHERS_COLOUR = "#1f6feb", "#9aa4b2"

Runs = Sequence[Mapping[str, Any]]


def contender(name: str) -> dict[str, object]:
    if name in (UNBALANCED, TEACHER):
        return {"strategy": name.partition(",")[0], "balance": False}
    strategy, _, zstd = name.partition(" + ")
    return {"strategy": strategy} | ({"compress": True} if zstd else {})


class Row:
    def __init__(self, stored: dict[str, Any]) -> None:
        self.workload: str = stored["workload"]
        self.input_bytes: int = stored["input_bytes"]
        self.floor_s: float = stored["floor_s"]
        self.runs: dict[str, Runs] = stored["runs"]

    def seconds(self, name: str) -> float:
        return typical(self.runs[name], "seconds")

    def bytes(self, name: str) -> float:
        return typical(self.runs[name], "bytes")

    def best_compressed(self, figure: Callable[[str], float]) -> float:
        return min(figure(name) for name in COMPRESSED if name in self.runs)


def typical(runs: Runs, figure: str) -> float:
    return float(median(run[figure] for run in runs))


def figures(runs: Runs) -> str:
    """The median seconds, with their range if there are several, and the median MiB."""
    times = [run["seconds"] for run in runs]
    spread = f" ({min(times):.1f}-{max(times):.1f})" if times[1:] else ""
    return f"{typical(runs, 'seconds'):.1f}{spread} / {typical(runs, 'bytes') / MIB:.1f}"


def markdown(rows: Sequence[Row]) -> str:
    names = _contenders(rows)
    ratios: dict[str, Callable[[Row], float]] = {
        f"time: {name} / auto": lambda row, name=name: row.seconds(name) / row.seconds(AUTO)
        for name in ("paper", "hierarchical", "geo-hadoop")
        if name in names
    }
    ratios |= {
        "time: best compressed / auto": lambda r: r.best_compressed(r.seconds) / r.seconds(AUTO),
        "time: auto / floor": lambda row: row.seconds(AUTO) / row.floor_s,
        "bytes: paper / auto": lambda row: row.bytes("paper") / row.bytes(AUTO),
        "bytes: best compressed / no balancing": (
            lambda row: row.best_compressed(row.bytes) / row.bytes(UNBALANCED)
        ),
    }
    workloads = [row.workload for row in rows]
    measured = [
        ["input, MiB", *(f"{row.input_bytes / MIB:.0f}" for row in rows)],
        *([name, *(figures(row.runs[name]) for row in rows)] for name in names),
        ["floor", *(f"{row.floor_s:.1f}" for row in rows)],
    ]
    summary = [
        [title, *(f"{ratio(row):.2f}" for row in rows), f"{geometric_mean(map(ratio, rows)):.2f}"]
        for title, ratio in ratios.items()
    ]
    return "\n\n".join(
        [
            table(["Seconds / WAN MiB", *workloads], measured),
            table(["Ratio", *workloads, "geometric mean"], summary),
        ]
    )


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def chart(rows: Sequence[Row], path: Path) -> None:
    names = _contenders(rows)
    colours = [OUR_COLOUR if name in OURS else OTHERS_COLOUR for name in names]
    figure = Figure(figsize=(1.6 + 2.1 * len(rows), 1.4 + 0.42 * len(names)), layout="constrained")
    times, volumes = figure.subplots(2, len(rows), sharey=True, squeeze=False)
    for row, time_axes, volume_axes in zip(rows, times, volumes, strict=True):
        time_axes.barh(names, [row.seconds(name) for name in names], color=colours)
        time_axes.axvline(row.floor_s, color="black", linewidth=0.8, linestyle=":")
        time_axes.set_title(row.workload, fontsize=10)
        time_axes.set_xlabel("seconds (dotted: floor)")
        volume_axes.barh(names, [row.bytes(name) / MIB for name in names], color=colours)
        volume_axes.set_xlabel("WAN MiB")
    times[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _contenders(rows: Sequence[Row]) -> list[str]:
    return [name for name in (*OURS, *BASELINES) if all(name in row.runs for row in rows)]
