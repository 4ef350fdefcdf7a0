"""Client processes on three servers and one database."""

import random
import time

import pytest

import lockyard
from tests.faults.__main__ import run
from tests.faults.checker import Grant, most_at_once, unfair, violations
from tests.faults.fleet import Fleet
from tests.faults.layout import HOT_LOCKS, SLOT_COUNT, SLOTS
from tests.harness.waiting import wait_until


@pytest.fixture
def addresses(mysql_url, start_server):
    servers = [start_server(mysql_url, wait=False) for _ in range(3)]
    for server in servers:
        server.wait_ready()
    return [server.address for server in servers]


@pytest.mark.timeout(300)
def test_readers_and_writers_never_overlap_see_rising_tokens_and_are_served_in_order(
    cleanup, addresses
):
    # A waiter whose claim expires goes to the back, which would look like overtaking.
    fleet = Fleet(cleanup, addresses, tasks=24, ttl=15, kinds="locks")
    # A worker that is still starting cannot be asked to finish.
    fleet.wait_for_progress(size=0)
    client, queues = cleanup.enter_context(lockyard.Client(addresses)), set()

    def seen_enough_queues():
        if len(waiters := client.get(HOT_LOCKS[0]).waiters) > 2:
            queues.add(tuple(waiter.owner for waiter in waiters))
        return len(queues) >= 100

    wait_until(seen_enough_queues, timeout=240)
    history = fleet.finish()
    assert violations(history) == []
    assert list(unfair(history, HOT_LOCKS[0], queues)) == []
    assert len(history.on(HOT_LOCKS[0])) > 20


def test_pools_fill_to_their_size_and_no_further_while_clients_are_killed(cleanup, addresses):
    fleet, rng = Fleet(cleanup, addresses, ttl=1, kinds="slots,resources"), random.Random(1)
    for _ in range(5):
        fleet.wait_for_progress()
        victim = rng.choice(fleet.workers)
        victim.kill()
        victim.start()
    fleet.wait_for_progress()
    # The dead have left every slot to be had, and while they are all out the workers get none.
    with lockyard.Client(addresses) as client, client.pool(SLOTS).checkout(SLOT_COUNT) as lease:
        start = time.monotonic()
        wait_until(lambda: client.pool(SLOTS).get().waiter_count > 3)
        full = Grant(
            "all", lease.fencing_token, {SLOTS: SLOT_COUNT}, start, start, time.monotonic()
        )
    history = fleet.finish()
    history.grants[full.owner] = full
    assert most_at_once(history.on(SLOTS)) == SLOT_COUNT
    assert violations(history) == []
    assert any("clean" in grant.holds.values() for grant in history.grants.values())


@pytest.mark.timeout(300)
def test_one_fault_of_every_kind_breaks_no_guarantee():
    history, struck, problems = run(seed=1, rounds=1, tasks=8)
    assert problems == []
    assert len(struck) == 11
    assert len(history.grants) > 1000
