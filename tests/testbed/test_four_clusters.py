"""The four workloads on four YARN clusters, against one cluster's answer over all the data."""

import pytest

from deploy.testbed.handle import ROOT, SITES, start
from ecmr.jobfile import load_job
from harness.cluster import wait_until
from tests.examples.workloads import WORKLOADS, lines_for
from tests.testbed.jobs import applications, site, submit

pytestmark = [pytest.mark.testbed, pytest.mark.slow]


@pytest.fixture(scope="module")
def bed():
    transports = ["https", "scp", "webhdfs", "https"]
    with start(
        {name: site(transport=kind) for name, kind in zip(SITES, transports, strict=True)}
    ) as bed:
        yield bed


def one_cluster_answer(bed, job, folder, files):
    """From Hadoop Streaming on the first site's YARN, with nothing of ECMR in between."""
    bed.put("site1", "all", files)
    for name in job.files:
        bed.execute("site1", "tee", f"/tmp/{name}", stdin=(folder / name).read_bytes())
    bed.execute(
        *("site1", "mapred", "streaming", "-D", "mapreduce.job.ubertask.enable=true"),
        *("-files", ",".join(f"/tmp/{name}" for name in job.files)),
        *("-input", f"/data/all/{job.name}", "-output", f"/tmp/{job.name}"),
        *("-mapper", job.mapper, "-combiner", job.combiner, "-reducer", job.reducer),
        user="ecmr",
    )
    parts = bed.execute("site1", "hdfs", "dfs", "-cat", f"/tmp/{job.name}/part-*", user="ecmr")
    return sorted(parts.splitlines())


@pytest.mark.parametrize("workload", WORKLOADS)
def test_four_clusters_give_one_clusters_answer(bed, workload):
    folder = ROOT / "hadoop-jobs" / workload
    job, everything = load_job(folder / "job.yaml"), {}
    for index, name in enumerate(SITES):
        lines = [line + b"\n" for line in lines_for(workload, index)]
        files = {f"{name}-{half}": b"".join(lines[half::2]) for half in (0, 1)}
        bed.put(name, f"in/{workload}", files)
        everything |= {f"{workload}/{file}": data for file, data in files.items()}

    fields = job.model_dump(exclude_unset=True) | {"input": f"in/{workload}"}
    run = submit(bed, folder, **fields, strategy="ecmr", balance=False)
    assert len(run.lines) > 100
    assert run.lines == one_cluster_answer(bed, job, folder, everything)

    def sessions(name):
        own = applications(bed, name, run.id)
        return [app["finalStatus"] for app in own if "session" in app["name"]]

    wait_until(lambda: all(sessions(name) == ["SUCCEEDED"] for name in SITES))
    assert {flow.target for flow in run.report.links if flow.bytes} == set(SITES)
