"""A job that is wired wrongly is refused with the place named."""

from pathlib import Path

import pytest

from ecmr.errors import BadRequestError
from ecmr.jobfile import load_job

MAPS = "maps: {m: {input: in, mapper: cat}}\n"
STEP = "{{input: {{job: {}}}, mapper: cat, output: {}}}".format


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input: in\noutput: out", "`mapper` is missing"),
        (MAPS, "`reduces` is missing"),
        (MAPS + "reduces: {r: {from: m, output: o}}\nreducer: cat", "`reducer` goes inside"),
        (
            MAPS + "reduces: {r: {from: [m, x], output: o}}",
            "reduces.r.from: there is no map named x",
        ),
        (MAPS + "reduces: {r: {from: [m, m], output: o}}", "reduces.r.from: m is named twice"),
        (MAPS + "reduces: {r: {from: m}}", "`reduces.r.output` is missing"),
        (MAPS + "reduces: {r: {from: m, output: o}, s: {from: m, output: o/p}}", "o/p overlaps"),
        (MAPS + "reduces: {r: {from: m, output: o, reducers: 0, reducer: wc}}", "would never run"),
        (MAPS + "reduces: {r: {from: m, output: o}}\nrepeat: {max: 2, feed: x}", "repeat.feed"),
        (f"jobs: {{a: {STEP('b', 'x')}, b: {STEP('a', 'y')}}}", "cycle: a -> b -> a"),
        (f"jobs: {{a: {STEP('a', 'x')}}}", "cycle: a -> a"),
        (f"jobs: {{a: {STEP('c', 'x')}}}", "jobs.a: the input names the job c"),
        ("jobs: {a: {input: in, mapper: cat}}", "`jobs.a.output` is missing"),
        ("jobs: {a: {input: in, output: o}}", "`jobs.a`: `mapper` is missing"),
    ],
)
def test_refusal(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(BadRequestError) as refusal:
        load_job(tmp_path / "job.yaml").to_spec(Path(), upload=str)
    assert message in str(refusal.value)


def test_parameters_fill_paths_at_every_depth_and_leave_commands_alone(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "jobs:\n  a:\n    maps: {m: {input: {eu: 'in/${day}'}, mapper: 'echo ${day}'}}\n"
        "    reduces: {r: {from: m, output: {site: eu, path: 'out/${day}'}}}\n"
    )
    job = load_job(tmp_path / "job.yaml", {"day": "07"}).jobs["a"]
    assert (job.maps["m"].input, job.maps["m"].mapper) == ({"eu": ["in/07"]}, "echo ${day}")
    assert job.reduces["r"].output.path == "out/07"
