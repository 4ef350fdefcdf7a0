from concurrent.futures import ThreadPoolExecutor

import pytest

from lockyard_server.connpool import ConnectionPool, PoolConfig
from tests.connpool.fakes import FakeManager, Recorder


@pytest.fixture
def manager():
    return FakeManager()


@pytest.fixture
def events():
    return Recorder()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as executor:
        yield executor


@pytest.fixture
def make_pool(manager, events, threads):
    """Nothing is validated or timed out unless the test asks, however slow the machine is."""
    pools = []

    def make(**settings):
        config = PoolConfig(**{"validate_after": 600, "io_timeout": 600, **settings})
        pools.append(ConnectionPool(manager, config, events))
        return pools[-1]

    yield make
    for gate in manager.connecting, manager.validating, manager.closing:
        gate.open()
    for pool in pools:
        pool.close()
