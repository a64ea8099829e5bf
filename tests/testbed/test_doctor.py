import pytest

from deploy.testbed.handle import SiteSettings, start

pytestmark = [pytest.mark.testbed, pytest.mark.slow]


def test_the_doctor_tries_hdfs_yarn_and_each_transport():
    closed = {"probes": {"enabled": False}, "export": "none"}
    sites = {
        "site1": SiteSettings(engine="hadoop", transport="webhdfs", agent=closed),
        "site2": SiteSettings(engine="embedded", transport="scp", agent=closed),
    }
    with start(sites) as bed:
        checks = bed.client.doctor()
    assert [check for check in checks if check.outcome != "ok"] == []
    details = " ".join(check.detail for check in checks)
    assert all(words in details for words in ("hadoop engine", "over webhdfs", "over scp"))
