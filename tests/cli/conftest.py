import pytest

import lockyard
from tests.cli.driver import Cli


@pytest.fixture
def cli(server, tmp_path, cleanup):
    return Cli(server.address, tmp_path, cleanup)


@pytest.fixture
def client(server):
    with lockyard.Client(server.address, owner="the test") as client:
        yield client


@pytest.fixture
def phones(client, name):
    """A pool of two resources, called `name`."""
    pool = client.pool(name)
    pool.configure()
    pool.add("pixel", labels={"os": "android", "screen-size": "6.1"}, payload="adb://lab-1")
    pool.add("iphone", labels={"os": "ios"}, payload="usb://lab-2")
    return pool


@pytest.fixture
def resources(client, name):
    """`resources()` gives those of the pool called `name`, by their names."""
    return lambda: {resource.name: resource for resource in client.pool(name).resources()}
