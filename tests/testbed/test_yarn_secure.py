"""Jobs on a YARN with Kerberos, HTTPS, log aggregation and two ResourceManagers.

The agent's principal is `etl`, which the cluster's `auth_to_local` rules turn into `ecmr`.
"""

import json

import pytest

from harness.cluster import wait_until
from harness.testbed.hdfs_clusters import REALM, start_secure
from harness.testbed.hosts import hosts
from harness.testbed.lone_site import lone_site
from harness.testbed.yarn_clusters import (
    WEB_PORTS,
    fail_over_to,
    start_secure_yarn,
)
from tests.testbed.held_jobs import await_note, held_job
from tests.testbed.jobs import submit

pytestmark = [pytest.mark.testbed, pytest.mark.slow]


@pytest.fixture(scope="module")
def site(image, tmp_path_factory):
    with hosts(image, 1) as [host]:
        start_secure(host)
        start_secure_yarn(host)
        host.run(
            "hdfs --config /conf dfs -mkdir -p /data/in;"
            "printf 'x\\ny\\nx\\n' | hdfs --config /conf dfs -put - /data/in/a;"
            "hdfs --config /conf dfs -chown -R ecmr /data"
        )
        with lone_site(host, tmp_path_factory.mktemp("client")) as site:
            site.start_agent(
                data="/data",
                storage={
                    "kind": "hdfs",
                    "filesystem": "hdfs://vault",
                    "namenodes": [f"https://{host.address}:{port}" for port in (9871, 9872)],
                    "ca_file": "/conf/ca.pem",
                    "kerberos": {"principal": f"etl@{REALM}", "keytab": "/conf/etl.keytab"},
                },
                engine={
                    "kind": "hadoop",
                    "command": ["mapred", "--config", "/conf"],
                    "resource_managers": [
                        f"https://{host.address}:{p}" for p in WEB_PORTS.values()
                    ],
                    "timeout": 5,
                },
            )
            yield site


@pytest.fixture(scope="module")
def without_spnego(site):
    """A job that ran while `rm1` died and `rm2` took over, and the note that it showed."""
    site.client.doctor()  # The runtime's trial is an application too.
    run = held_job(site, "/tmp/failover")
    site.host.wait_until("ls /tmp/failover.reached")
    site.host.signal("rm1", "KILL")
    note = await_note(site.client, run.id, "no YARN ResourceManager is in service")
    # That takes longer than the engine's `timeout`, and the task ends meanwhile.
    site.host.run("touch /tmp/failover; sleep 6")
    fail_over_to(site.host, "rm2")
    return run, note


def applications(site, run):
    url = f"https://{site.host.address}:{WEB_PORTS['rm2']}/ws/v1/cluster/apps"
    listing = json.loads(site.host.run(f"curl -fsS --cacert /conf/ca.pem {url}"))
    own = [app for app in listing["apps"]["app"] if run.id in app["name"]]
    return [(app["user"], app["finalStatus"]) for app in own]


def test_a_job_with_a_shuffle_reports_counters_and_stderr(site):
    mapper = "sh -c 'echo reporter:counter:g,n,1 >&2; echo I am $USER >&2; cat'"
    conf = {"mapreduce.job.ubertask.enable": "false"}
    run = submit(site, mapper=mapper, reducer="uniq -c", conf=conf)
    assert [line.split() for line in run.lines] == [[b"1", b"y"], [b"2", b"x"]]
    assert run.report.counters == {"g": {"n": 1}}
    assert "I am ecmr" in str(site.client.logs(run.id))


def test_containers_reach_hdfs_with_their_token_and_the_sites_authority(site):
    details = [check.detail for check in site.client.doctor()]
    assert any("own tasks run on the cluster's nodes" in detail for detail in details), details


def test_a_job_goes_on_through_a_resourcemanager_failover(site, without_spnego):
    run, note = without_spnego
    assert f"{WEB_PORTS['rm2']}: it is a standby" in note
    assert run.lines == [b"x\t", b"x\t", b"y\t"]
    assert run.report.counters == {"g": {"n": 1}}
    wait_until(lambda: applications(site, run) == [("ecmr", "SUCCEEDED")])


@pytest.mark.usefixtures("without_spnego")
def test_cancel_ends_the_application_without_spnego(site):
    run = held_job(site, "/tmp/cancel")
    site.host.wait_until("ls /tmp/cancel.reached")
    site.client.cancel(run.id)
    wait_until(lambda: applications(site, run) == [("ecmr", "KILLED")], 120)
