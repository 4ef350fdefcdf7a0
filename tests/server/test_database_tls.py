import pytest

from lockyard_server.store import parse_url
from tests.harness.certificates import Authority
from tests.harness.database import Database


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("certificates"))
    identity = authority.issue("database", hosts=["127.0.0.1"])
    with Database(f"--ssl-cert={identity.cert}", f"--ssl-key={identity.key}") as database:
        database.admin("ALTER USER lockyard REQUIRE SSL")
        yield authority, database.create_schema()


def test_a_database_that_the_authority_vouches_for_is_used(secured, start_server, connect):
    authority, url = secured
    assert connect(start_server(url, "--db-ca", authority.cert)).acquire("x").fencing_token


@pytest.mark.parametrize("fault", ["unknown authority", "another name", "no TLS on offer"])
def test_any_other_is_refused_and_there_is_no_fallback(
    secured, mysql_url, start_server, tmp_path, fault
):
    (authority, url), stranger = secured, Authority(tmp_path)
    url, trusted = {
        "unknown authority": (url, stranger),
        "another name": (url.replace("127.0.0.1", "localhost"), authority),
        "no TLS on offer": (mysql_url, authority),
    }[fault]
    server = start_server(url, "--db-ca", trusted.cert, wait=False)
    assert server.wait() != 0
    (line,) = server.log().splitlines()
    assert "TLS to the database failed" in line


def test_only_loopback_hosts_do_without_tls_by_default():
    hosts = parse_url("mysql://u@localhost,127.0.0.2,[::1]:1,db.example,127.0.0.1.example/d").hosts
    assert [host.is_loopback for host in hosts] == [True, True, True, False, False]
