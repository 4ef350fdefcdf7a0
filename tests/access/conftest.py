import pytest

from tests.access.keys import entry, secret, write_keys
from tests.harness.certificates import Authority
from tests.harness.server import Server


@pytest.fixture(scope="package")
def guarded(database, tmp_path_factory):
    """A shared server with a key for each role, and one that is limited to two prefixes."""
    keys = write_keys(
        tmp_path_factory.mktemp("keys") / "keys.yaml",
        *(entry(role, role) for role in ("observe", "use", "administer")),
        entry("team", "administer", "team/b/", "team/a/", "team/a/inner/"),
    )
    flags = ("--api-keys-file", keys, "--history-all", "--log-level", "debug")
    with Server(database.create_schema(), *flags) as server:
        yield server
        assert "s3cret" not in server.log()


@pytest.fixture
def holder_of(guarded, connect):
    """`holder_of("use")` gives an `Rpc` with that key."""
    return lambda key: connect(guarded, secret(key))


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)
