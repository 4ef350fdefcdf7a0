import pytest

from tests.harness.database import Database


@pytest.fixture
def doctor(lockyard):
    """Gives the findings as {subject: "level text"}, with the last for each subject."""

    def run(*arguments, env=None):
        done = lockyard("doctor", *arguments, env=env)
        lines = [line.split(None, 2) for line in done.stdout.splitlines()]
        assert done.stderr == ""
        assert "choose-one" not in done.stdout
        assert done.returncode == any(level == "FAIL" for level, _, _ in lines)
        return {subject: f"{level} {text}" for level, subject, text in lines}

    return run


@pytest.fixture
def migrated(lockyard, account):
    assert lockyard("migrate", "--db", account.admin_url).returncode == 0
    return account


def test_a_sound_database_and_its_server_pass(doctor, migrated, start_server):
    server = start_server(migrated.url)
    found = doctor(env={"LOCKYARD_DB": migrated.url, "LOCKYARD_SERVER": server.address})
    # A busy machine may earn a warning.
    assert "ms for a commit" in found.pop("latency")
    subjects = ["database", "connections", "durability", "schema", "privileges", "server"]
    assert {subject: text[:2] for subject, text in found.items()} == dict.fromkeys(subjects, "ok")


def test_it_creates_nothing_and_points_to_migrate(doctor, database, mysql_url, tmp_path):
    assert "run `lockyard migrate`" in doctor("--db", mysql_url)["schema"]
    assert database.query(mysql_url, "SHOW TABLES") == []
    assert "run `lockyard migrate`" in doctor("--db", "sqlite:new.db")["database"]
    assert not list(tmp_path.iterdir())


def test_the_grant_that_it_suggests_mends_missing_privileges(doctor, migrated):
    migrated.administer(f"REVOKE INSERT, UPDATE, DELETE ON {migrated.name}.* FROM {migrated.name}")
    level, _, grant = doctor("--db", migrated.url)["privileges"].rpartition(": ")
    assert level.startswith("FAIL")
    assert grant.startswith("GRANT INSERT, UPDATE, DELETE ON")
    migrated.administer(grant)
    assert doctor("--db", migrated.url)["privileges"].startswith("ok")


def test_it_weighs_the_servers_connections_against_the_limit(doctor, account):
    def budget(*flags):
        return doctor("--db", account.url, *flags)["connections"]

    account.administer(f"ALTER USER {account.name} WITH MAX_USER_CONNECTIONS 20")
    tight = budget("--servers=10")
    assert tight.startswith("warn 10 x 4 = 40 at the most, and there is room for 20")
    assert tight.endswith("by 20, or set --db-pool-max-size 2")
    assert budget("--servers=10", "--db-pool-max-size=2").startswith("ok")
    assert budget("--servers=21").startswith("FAIL")


def test_it_names_a_setting_that_loses_commits(doctor):
    with Database("--innodb-flush-log-at-trx-commit=2") as careless:
        found = doctor("--db", careless.create_schema())
    assert found["durability"].startswith("FAIL innodb_flush_log_at_trx_commit is 2")


def test_it_notices_tables_of_a_later_release(doctor, migrated):
    migrated.administer("UPDATE lockyard_meta SET schema_version = 9, min_server_schema = 9")
    found = doctor("--db", migrated.url)["schema"]
    assert found.startswith("FAIL")
    assert "too old" in found


def test_it_warns_of_a_distant_database(doctor, migrated, database, start_proxy):
    proxy = start_proxy(database.address)
    proxy.delay(0.01)
    found = doctor("--db", proxy.reroute(migrated.url))["latency"]
    assert found.startswith("warn")
    assert "nearer" in found


def test_it_says_why_a_database_or_a_server_cannot_be_used(doctor, account, database, start_proxy):
    assert "Access denied" in doctor("--db", account.url.replace("-one", "-two"))["database"]
    proxy = start_proxy(database.address)
    proxy.refuse()
    found = doctor("--db", proxy.reroute(account.url), "--server", proxy.address)
    assert "refused" in found["database"]
    assert found["server"].startswith(f"FAIL {proxy.address}")


def test_it_notices_a_server_on_another_database(doctor, migrated, start_server, tmp_path):
    url = f"sqlite://{tmp_path / 'own.db'}"
    server = start_server(url)
    assert doctor("--db", url, "--server", server.address)["server"].startswith("ok")
    found = doctor("--db", migrated.url, "--server", server.address)["server"]
    assert found.startswith(f"FAIL {server.address} does not keep its locks in mysql://")
