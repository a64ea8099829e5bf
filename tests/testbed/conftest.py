import os

import pytest

from deploy.testbed.handle import build_image

# Its reaper is an image that a private engine cannot pull.
os.environ.setdefault("TESTCONTAINERS_RYUK_DISABLED", "true")


@pytest.fixture(scope="session")
def image():
    return build_image()


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left to `make test-cluster-full`")
