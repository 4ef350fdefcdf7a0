"""Only the database's clock counts, and not even that when it jumps."""

import time

import pytest

from tests.harness.clock import WallClock
from tests.harness.database import Database
from tests.harness.rpc import fails
from tests.harness.waiting import wait_until


def test_servers_whose_clocks_are_hours_apart_agree(mysql_url, start_server, connect, tmp_path):
    early, late = (
        start_server(mysql_url, env=WallClock(tmp_path / zone[:4], hours * 3600).env | {"TZ": zone})
        for hours, zone in ((-5, "Asia/Tokyo"), (7, "America/Lima"))
    )
    wait_until(lambda: "serving" in early.log() and "serving" in late.log())
    assert early.log().partition("timestamp=")[2][:14] != late.log().partition("timestamp=")[2][:14]
    behind, ahead = connect(early), connect(late)
    first = behind.acquire("held")
    with fails("BUSY"):
        ahead.acquire("held", timeout=0)
    second = ahead.acquire("expires", ttl=1)
    assert behind.acquire("expires").fencing_token > second.fencing_token > first.fencing_token


@pytest.fixture(scope="module")
def clocked(tmp_path_factory):
    clock = WallClock(tmp_path_factory.mktemp("clock") / "offset")
    with Database(env=clock.env) as database:
        yield database, clock


def test_a_jump_forward_ends_no_lease_before_its_ttl_has_really_passed(
    clocked, start_server, connect
):
    database, clock = clocked
    clock.set(0)
    url = database.create_schema()
    a, b = connect(start_server(url)), connect(start_server(url))
    b.get("warm")
    lease = a.acquire("long")
    sent = time.monotonic()
    a.acquire("short", ttl=2)
    clock.set(3600)
    with fails("BUSY"):
        b.acquire("long", timeout=0)
    assert ("long",) in database.query(url, "SELECT lock_name FROM distributed_locks")
    assert b.acquire("short").fencing_token > lease.fencing_token + 3599 * 10**6
    assert time.monotonic() - sent > 2
    a.locks.Renew(name="long", lease_id=lease.lease_id)


def test_tokens_rise_after_a_step_back_a_clean_up_and_a_restart(clocked, start_server, connect):
    database, clock = clocked
    clock.set(3600)
    url = database.create_schema()
    server = start_server(url, "--idle-name-time", "100ms")
    rpc = connect(server)
    before = rpc.acquire("x")
    rpc.release("x", before)
    wait_until(lambda: not database.query(url, "SELECT 1 FROM lockyard_names"))
    server.kill()
    clock.set(0)
    a, b = connect(start_server(url)), connect(start_server(url))
    after = a.acquire("x", ttl=1)
    # It also ends after its second, not after the hour.
    assert b.acquire("x").fencing_token > after.fencing_token > before.fencing_token
