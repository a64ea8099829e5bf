"""What a job's page draws, worked out from its report. Places and lengths are percentages."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ecmr.api import Activity, Report

PHASES = {
    "mapping": ("map", "combine"),
    "keys": ("keys", "extract"),
    "sending": ("balance", "exchange", "delivery"),
    "reducing": ("reduce",),
}
MOST_TICKS = 6
THINNEST_BAR = 0.25

_PHASE_OF = {activity: phase for phase, activities in PHASES.items() for activity in activities}
_CLOCK_STEPS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200)


@dataclass(frozen=True)
class Bar:
    entry: Activity
    phase: str
    left: float
    width: float


@dataclass(frozen=True)
class Lane:
    site: str
    bars: list[Bar]
    seconds: dict[str, float]
    """By phase. Phases may overlap."""
    waiting_s: float

    @property
    def longest_phase(self) -> str:
        return max(self.seconds, key=self.seconds.__getitem__)


@dataclass(frozen=True)
class Timeline:
    lanes: list[Lane]
    ticks: list[tuple[float, str]]

    @classmethod
    def of(cls, report: Report) -> "Timeline":
        span = max(report.makespan_s, *(entry.end_s for entry in report.timeline), 0.001)
        by_site = defaultdict(list)
        # Short stretches are drawn over long ones.
        for entry in sorted(report.timeline, key=lambda entry: entry.start_s - entry.end_s):
            width = max(100 * (entry.end_s - entry.start_s) / span, THINNEST_BAR)
            left = min(100 * entry.start_s / span, 100 - width)
            by_site[entry.site].append(
                Bar(entry, _PHASE_OF.get(entry.activity, "other"), round(left, 3), round(width, 3))
            )
        lanes = [
            Lane(
                site,
                bars,
                {phase: _covered(b for b in bars if b.phase == phase) for phase in PHASES},
                waiting_s=max(span - _covered(bars), 0),
            )
            for site, bars in sorted(by_site.items())
        ]
        return cls(lanes, _ticks(span))

    @property
    def busiest(self) -> Lane | None:
        working = (lane for lane in self.lanes if any(lane.seconds.values()))
        return min(working, key=lambda lane: lane.waiting_s, default=None)


def _covered(bars: Iterable[Bar]) -> float:
    """The seconds in which at least one of them was under way."""
    total = reached = 0.0
    for start, end in sorted((bar.entry.start_s, bar.entry.end_s) for bar in bars):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def _ticks(span: float) -> list[tuple[float, str]]:
    least = span / MOST_TICKS
    steps: list[float] = [times * 10.0**power for power in range(-4, 1) for times in (2, 5, 10)]
    steps += [*_CLOCK_STEPS, 86400 * math.ceil(least / 86400)]
    step = next(step for step in steps if step >= least)
    length, unit = (3600, "h") if step >= 3600 else (60, "min") if step >= 60 else (1, "s")
    # A label needs room to its right.
    moments = (index * step for index in range(int(0.92 * span / step) + 1))
    return [(round(100 * at / span, 3), f"{at / length:g} {unit}") for at in moments]
