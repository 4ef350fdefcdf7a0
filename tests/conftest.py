"""Thin fixtures over tests/harness."""

import secrets
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

from tests.harness.database import Database
from tests.harness.proxy import Proxy
from tests.harness.rpc import Rpc
from tests.harness.server import Server

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

_STARTED_SERVERS = pytest.StashKey[list]()
_LOG_TAIL_CHARS = 8000


@pytest.fixture(scope="session")
def database():
    """The shared database. A test that stops one or changes its globals makes its own."""
    with Database() as database:
        yield database


@pytest.fixture
def mysql_url(database):
    return database.create_schema()


@pytest.fixture(params=["mysql", "sqlite"])
def db_url(request, tmp_path):
    if request.param == "mysql":
        return request.getfixturevalue("mysql_url")
    return f"sqlite:///{tmp_path / 'lockyard.db'}"


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_server(request, cleanup):
    """`start_server(db_url, *flags, env=None, wait=True)` gives a running `Server`."""

    def start(db_url, *flags, env=None, wait=True):
        server = cleanup.enter_context(closing(Server(db_url, *flags, env=env)))
        request.node.stash.setdefault(_STARTED_SERVERS, []).append(server)
        return server.start(wait)

    return start


@pytest.fixture
def start_proxy(cleanup):
    """`start_proxy(server.address)` or `start_proxy(database.address)` gives a `Proxy`."""
    return lambda target: cleanup.enter_context(Proxy(target))


@pytest.fixture
def connect(cleanup):
    """`connect(server, key=None, tls=None)` gives an `Rpc`. A proxy will do for a server."""
    return lambda to, *args, **kwargs: cleanup.enter_context(
        closing(Rpc(to.address, *args, **kwargs))
    )


@pytest.fixture(scope="session")
def server(database):
    """The shared server, for tests that do it no harm and lock only their own `name`."""
    with Server(database.create_schema()) as server:
        yield server


@pytest.fixture
def name():
    return f"test/{secrets.token_hex(6)}"


@pytest.fixture(scope="session")
def grpcurl(pytestconfig):
    path = pytestconfig.rootpath / ".tools/bin/grpcurl"
    assert path.exists(), "grpcurl is missing: `make test` installs it"
    return str(path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Show what a failed test's servers logged."""
    report = yield
    if report.failed and call.when != "teardown":
        from_fixtures = [value for value in item.funcargs.values() if isinstance(value, Server)]
        for server in dict.fromkeys(from_fixtures + item.stash.get(_STARTED_SERVERS, [])):
            report.sections.append((f"server {server.address}", server.log()[-_LOG_TAIL_CHARS:]))
    return report
