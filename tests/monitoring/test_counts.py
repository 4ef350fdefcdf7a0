"""What the metrics count, summed over two servers."""

import re
from contextlib import closing

import grpc
import pytest

from lockyard.v1 import pool_pb2
from tests.harness.rpc import READ, Rpc, fails, new_id
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.monitoring.scrapes import families, samples, total

# Each test has a group to itself.
GROUPS = ["waits/", "waits/inner/", "expiry/", "deadlock/", "several/", "holders/"]


@pytest.fixture(scope="module")
def servers(database):
    url, flags = database.create_schema(), [f"--lock-group={group}" for group in GROUPS]
    with Server(url, *flags) as first, Server(url, *flags) as second:
        yield first, second


@pytest.fixture
def rpcs(servers):
    with closing(Rpc(servers[0].address)) as a, closing(Rpc(servers[1].address)) as b:
        yield a, b


def test_waits_and_holds_count_once_in_the_group_of_the_longest_prefix(servers, rpcs):
    (a, b), name, group = rpcs, "waits/inner/x", {"group": "waits/inner/"}
    held = a.acquire(name)
    with fails("BUSY"):
        b.acquire(name, timeout=0)
    first, second = b.queue_up(name, "first"), a.queue_up(name, "second")
    wait_until(lambda: total(servers, "lock_waiters", **group) == 2)
    wait_until(lambda: servers[1].metric("lockyard_lock_longest_wait_seconds", **group) > 0.3)
    second.cancel()
    wait_until(lambda: a.waiters(name) == ["first"])
    b.release(name, held)
    a.release(name, first.result().lease)

    for outcome, count in {"granted": 2, "busy": 1, "cancelled": 1}.items():
        assert total(servers, "lock_acquires_total", outcome=outcome, **group) == count
    assert total(servers, "lock_acquires_total", group="waits/") == 0
    for histogram in ("lock_wait_seconds", "lock_hold_seconds"):
        assert total(servers, f"{histogram}_count", **group) == 2
        assert 0.25 < total(servers, f"{histogram}_sum", **group) < 60
        assert total(servers, f"{histogram}_bucket", le="0.25", **group) <= 1
    assert total(servers, "lock_waiters", **group) == 0
    assert total(servers, "lock_longest_wait_seconds", **group) == 0


def test_an_expiry_counts_once_however_many_servers_see_it(servers, rpcs):
    a, b = rpcs
    a.acquire("expiry/x", ttl=1)
    for call in [rpc.locks.Acquire.start(name="expiry/x", mode=READ) for rpc in (a, b)]:
        b.release("expiry/x", call.result().lease)
    assert total(servers, "lock_expiries_total", group="expiry/") == 1


def test_a_deadlock_counts_once(servers, rpcs):
    a, b = rpcs
    one, two = a.acquire("deadlock/1"), b.acquire("deadlock/2")
    calls = [
        rpc.locks.Acquire.start(name=wanted, holding=[{"name": held, "lease_id": lease.lease_id}])
        for rpc, wanted, held, lease in [
            (a, "deadlock/2", "deadlock/1", one),
            (b, "deadlock/1", "deadlock/2", two),
        ]
    ]
    (victim,) = wait_until(lambda: [call for call in calls if call.done()])
    with fails("DEADLOCK"):
        victim.result()
    assert total(servers, "lock_acquires_total", group="deadlock/", outcome="deadlock") == 1


def test_a_lease_on_several_locks_is_one_request_and_one_hold(servers, rpcs):
    a, b = rpcs
    b.release("several/1", a.acquire("several/1", more=[{"name": "several/2"}]))
    assert total(servers, "lock_acquires_total", group="several/") == 1
    assert total(servers, "lock_hold_seconds_count", group="several/") == 1


def test_holders_count_once(servers, rpcs):
    leases = [rpc.acquire("holders/x", mode=READ) for rpc in (*rpcs, rpcs[0])]
    wait_until(lambda: total(servers, "lock_holders", mode="read") == 3)
    for lease in leases:
        rpcs[1].release("holders/x", lease)
    wait_until(lambda: total(servers, "lock_holders", mode="read") == 0)


def test_a_slot_pool_shows_its_use_waits_timeouts_and_expiries(servers, rpcs):
    (a, b), pool = rpcs, {"pool": "slots"}
    a.configure("slots", max_size=3)
    lease = a.checkout("slots", count=2)
    # The other server has committed nothing for this pool.
    with fails("BUSY"):
        b.checkout("slots", count=2, timeout=0)
    assert total(servers, "pool_checkouts_total", outcome="busy", **pool) == 1
    waiter = b.queue_for("slots", "waiter", count=2)
    gauges = {"size": 3, "in_use": 2, "available": 1, "waiters": 1}
    wait_until(lambda: gauges == {key: total(servers, f"pool_{key}", **pool) for key in gauges})
    a.give_back("slots", lease)
    b.give_back("slots", waiter.result().lease)
    b.checkout("slots", ttl=1)
    wait_until(lambda: total(servers, "pool_expiries_total", **pool) == 1)
    assert total(servers, "pool_wait_seconds_count", **pool) == 3
    assert total(servers, "pool_hold_seconds_count", **pool) == 3


def test_a_failed_cleaning_shows_and_tenders_do_not_count_as_callers(servers, rpcs):
    (a, b), pool = rpcs, {"pool": "phones"}
    a.configure("phones", [{"name": "one"}, {"name": "two"}], cleaning=True, max_failures=1)
    job = b.pools.Tend.start(pool="phones", jobs=[pool_pb2.JOB_CLEAN])
    wait_until(lambda: a.pool("phones").tender_count)
    assert total(servers, "pool_waiters", **pool) == 0
    a.give_back("phones", a.checkout("phones"), condition=pool_pb2.CONDITION_DIRTY)
    b.give_back("phones", job.result().lease, condition=pool_pb2.CONDITION_BROKEN)
    wait_until(lambda: total(servers, "pool_resources", state="quarantined", **pool) == 1)
    assert total(servers, "pool_resources", state="ready", **pool) == 1
    assert total(servers, "pool_cleaning_failures_total", **pool) == 1
    assert total(servers, "pool_checkouts_total", **pool) == 1
    assert total(servers, "pool_hold_seconds_count", **pool) == 1


def test_commits_and_the_connection_pool_show(servers, rpcs, name):
    a, b = rpcs
    counters = ("commit_conflicts_total", "batch_size_sum", "commit_seconds_count")
    before = {key: total(servers, key) for key in counters}

    # A server that has just used a name trusts its copy, which the other then makes stale.
    def conflict():
        lease = a.acquire(name)
        b.locks.Renew(name=name, lease_id=lease.lease_id)
        a.release(name, lease)
        return total(servers, "commit_conflicts_total") > before["commit_conflicts_total"]

    wait_until(conflict)
    for key in ("batch_size_sum", "commit_seconds_count"):
        assert total(servers, key) >= before[key] + 3
    assert total(servers, "db_connections_max") == 8
    # A connection that background work is validating is neither idle nor in use.
    wait_until(
        lambda: 2 <= total(servers, "db_connections") <= total(servers, "db_connection_opens_total")
    )
    assert total(servers, "db_connection_wait_seconds_count") >= 3


def test_names_of_locks_owners_and_unknown_pools_never_show(servers, rpcs):
    mark = new_id()
    rpcs[0].acquire(f"waits-{mark}", owner=mark, request_id=mark)
    with pytest.raises(grpc.RpcError):
        rpcs[0].checkout(mark)
    for server in servers:
        assert mark not in server.get("/metrics")[1]


def test_histograms_resolve_100_microseconds_to_minutes(servers):
    bounds = {
        float(sample.labels["le"])
        for sample in samples(servers[0])
        if sample.name == "lockyard_lock_wait_seconds_bucket"
    }
    assert {0.0001, 0.001, 0.01, 0.1, 1, 10, 60, 300} <= bounds


def test_the_reference_lists_exactly_the_metrics_that_are_exported(servers, pytestconfig):
    page = (pytestconfig.rootpath / "docs/monitoring.md").read_text()
    exported = {
        (family.name + "_total" * (family.type == "counter"), family.type)
        for family in families(servers[0])
        if not family.name.startswith("process_")
    }
    assert set(re.findall(r"^\| `(lockyard_\w+)` \| (\w+) \|", page, re.MULTILINE)) == exported
