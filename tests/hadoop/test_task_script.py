"""task.sh, started as a Streaming task would start it."""

import ast
import os
import subprocess
import sys

import pytest

from ecmr_agent.engines.base import MapTask, ReduceTask
from ecmr_agent.engines.hadoop import launch
from ecmr_agent.engines.hadoop.jobs import map_job, reduce_job
from ecmr_agent.engines.hadoop.splits import map_inputs
from tests.embedded.harness import Site

ODD = "a  b\t$(touch hit) `touch hit` \\n \\0101 %s * é\n"
MAP_TASK = {
    "mapreduce_task_attempt_id": "attempt_1_0001_m_000000_1",
    "mapreduce_task_ismap": "true",
    "mapreduce_task_partition": "0",
    "mapreduce_map_input_file": "hdfs://here/data/??x",
    "mapreduce_map_input_start": "0",
    "mapreduce_map_input_length": "5",
}


def start(folder, work, job, role, variables, stdin=b""):
    (folder / launch.PLAN).write_bytes(b"".join(launch.plan(work, job, [], ["hidden.one"], 2)))
    (folder / "task.sh").write_bytes(launch.script())
    environment = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "hidden_one": "1", **variables}
    command = ["/bin/sh", "task.sh", role]
    return subprocess.run(command, cwd=folder, env=environment, input=stdin, capture_output=True)


def start_mapper(folder, variables, **fields):
    work = Site(folder).work(**fields)
    task = MapTask(41, f"hdfs://home/{ODD}", 7, 9, "/data/éx", 0, 5)
    (given,) = map_inputs([task], {task.path: 5}, 10)
    job = map_job("map", work.spec, given, str, combine_each=False, slots=1)
    return start(folder, work, job, "mapper", variables)


def test_arguments_and_variables_reach_the_program_untouched(tmp_path):
    program = "import os, sys; print(ascii([sys.argv[1:], dict(os.environ)]))"
    mapper = f"{sys.executable} -c '{program}' '{ODD}' -x"
    done = start_mapper(tmp_path, MAP_TASK, mapper=mapper, conf={"my.own": ODD}, env={"-a.b": "="})
    arguments, variables = ast.literal_eval(done.stdout.decode())
    assert arguments == [ODD, "-x"]
    assert (variables["my_own"], variables["-a.b"]) == (ODD, "=")
    assert variables["map_input_file"] == f"hdfs://home/{ODD}"
    assert variables["mapreduce_map_input_start"] == "7"
    assert variables["mapreduce_task_attempt_id"].endswith("_m_000041_3")
    assert "hidden_one" not in variables
    assert not list(tmp_path.rglob("hit"))


@pytest.mark.parametrize(
    "surprise",
    [
        {"mapreduce_map_input_file": "hdfs://here/data/y"},
        {"mapreduce_map_input_start": "1"},
        {"mapreduce_map_input_length": "50"},
        {"mapreduce_task_partition": "1"},
    ],
)
def test_a_split_that_was_not_planned_fails_even_where_exit_statuses_are_ignored(
    tmp_path, surprise
):
    conf = {"stream.non.zero.exit.is.failure": "false"}
    done = start_mapper(tmp_path, MAP_TASK | surprise, mapper="echo ran", conf=conf)
    assert (done.returncode, done.stdout) == (125, b"")


@pytest.mark.parametrize(
    ("reducers", "stdin", "status"), [("auto", b"", 0), ("auto", b"\0k\n", 3), (1, b"", 3)]
)
def test_only_a_numbered_partition_starts_its_reducer_without_records(
    tmp_path, reducers, stdin, status
):
    work = Site(tmp_path).work(reducer="sh -c 'cat; exit 3'", reducers=reducers)
    job = reduce_job(work.spec, [ReduceTask(0, [])], [], 0)
    variables = MAP_TASK | {"mapreduce_task_ismap": "false"}
    done = start(tmp_path, work, job, "reducer", variables, stdin)
    assert (done.returncode, done.stdout) == (status, stdin)
