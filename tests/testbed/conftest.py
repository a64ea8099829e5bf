import pytest

from deploy.testbed.handle import build_image


@pytest.fixture(scope="session")
def image():
    return build_image()
