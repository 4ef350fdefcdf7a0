"""Runs docs/examples/scratch-databases."""

import os
import shutil
import signal
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import lockyard
from tests.cli.driver import Cli
from tests.harness.waiting import wait_until

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "scratch-databases"


@pytest.fixture
def cli(database, mysql_url, start_server, tmp_path, cleanup):
    """In a copy of the example, with a server of its own because the pool's name is fixed."""
    directory = shutil.copytree(EXAMPLE, tmp_path / "example")
    account = urlsplit(database.admin_url)
    (tmp_path / "my.cnf").write_text(
        f"[client]\nprotocol=tcp\nskip-ssl\nhost={account.hostname}\nport={account.port}\n"
        f'user={account.username}\npassword="{unquote(account.password)}"\n'
    )
    cli = Cli(start_server(mysql_url).address, directory, cleanup)
    cli.env |= {"MYSQL": "mariadb", "MYSQL_OPTIONS": str(tmp_path / "my.cnf")}
    return cli


def run_jobs(cli, count):
    """Run jobs side by side, and return the databases that they used."""
    jobs = [cli.start(program="./job.sh") for _ in range(count)]
    for job in jobs:
        assert job.status == 0, job.stderr
    return {job.stdout.strip() for job in jobs}


def test_three_databases_stay_warm_through_a_tenders_death(cli, database, cleanup):
    client = cleanup.enter_context(lockyard.Client(cli.env["LOCKYARD_SERVER"]))
    pool = client.pool("scratch-databases")

    def wait_until_warm():
        wait_until(lambda: [found.available for found in client.pools()] == [3], interval=0.05)

    def databases():
        return {row[0] for row in database.query(database.admin_url, r"SHOW DATABASES LIKE 'scr%'")}

    def tables(name):
        query = "SELECT table_name FROM information_schema.tables WHERE table_schema = %s"
        return [row[0] for row in database.query(database.admin_url, query, [name])]

    tender = cli.start("--ttl", "5s", program="./tend.sh")
    wait_until_warm()
    warm = databases()
    assert len(warm) == 3
    assert run_jobs(cli, 6) <= warm
    wait_until_warm()

    # With a pipe for a schema, a clean hangs after it has emptied the database.
    schema = cli.directory / "schema.sql"
    schema.unlink()
    os.mkfifo(schema)
    [half_cleaned] = run_jobs(cli, 1)
    wait_until(lambda: not tables(half_cleaned) and half_cleaned in databases())
    tender.signal(signal.SIGKILL)

    wait_until(lambda: pool.get().resources_by_state.get("dirty") == 1, interval=0.05)
    with pool.checkout(2, timeout=0) as others:
        assert {resource.payload for resource in others.resources} == warm - {half_cleaned}
        with pytest.raises(lockyard.Busy):
            pool.checkout(timeout=0)

    schema.unlink()
    shutil.copy(EXAMPLE / "schema.sql", schema)
    cli.start(program="./tend.sh")
    wait_until_warm()
    assert tables(half_cleaned) == ["orders"]
    assert run_jobs(cli, 3) <= warm
    wait_until_warm()
    assert databases() == warm
