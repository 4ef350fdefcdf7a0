import pytest

from tests.harness.server import Server


@pytest.fixture(scope="session", params=["mysql", "sqlite"])
def two_servers(request, database, tmp_path_factory):
    """Shared, on each store, for tests that do them no harm."""
    url = f"sqlite:///{tmp_path_factory.mktemp('store') / 'lockyard.db'}"
    if request.param == "mysql":
        url = database.create_schema()
    flags = ("--history-prefix", "recorded/")
    with Server(url, *flags) as first, Server(url, *flags) as second:
        yield first, second


@pytest.fixture
def a(two_servers, connect):
    return connect(two_servers[0])


@pytest.fixture
def b(two_servers, connect):
    return connect(two_servers[1])
