from types import SimpleNamespace

import pytest

from ecmr.api import Activity
from ecmr_controller.dashboard.charts import Timeline


def timeline(makespan_s, *entries):
    names = ("site", "activity", "start_s", "end_s")
    stretches = [Activity(**dict(zip(names, entry, strict=True))) for entry in entries]
    return Timeline.of(SimpleNamespace(makespan_s=makespan_s, timeline=stretches))


def test_overlapping_work_is_counted_once():
    chart = timeline(
        10,
        ("a", "map", 0, 4),
        ("a", "combine", 3, 5),
        ("a", "balance", 2, 6),
        ("b", "reduce", 9, 10),
    )
    a, b = chart.lanes
    assert a.seconds == {"mapping": 5, "keys": 0, "sending": 4, "reducing": 0}
    assert (a.waiting_s, b.waiting_s) == (4, 9)
    assert (b.bars[0].left, b.bars[0].width) == (90, 10)
    assert (chart.busiest.site, chart.busiest.longest_phase) == ("a", "mapping")


@pytest.mark.parametrize("makespan_s", [0, 0.3, 7, 61, 500, 4000, 86_400, 3_000_000])
def test_any_span_has_a_readable_axis(makespan_s):
    chart = timeline(makespan_s)
    assert 2 <= len(chart.ticks) <= 6
    assert chart.busiest is None
