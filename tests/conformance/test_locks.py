"""Locks on a healthy network."""

import pytest

from tests.conformance.driver import fails
from tests.conformance.stage import SHORT_TTL_S
from tests.harness.rpc import READ, WRITE
from tests.harness.waiting import wait_until


def modes(stage, name=None):
    return [claim.mode for claim in stage.rpc.get(name or stage.name).holders]


def start_upgrade(stage, lease):
    upgrade = lease.start("upgrade")
    wait_until(lambda: upgrade.done() or upgrading(stage))
    assert not upgrade.done(), upgrade.result()
    return upgrade


def upgrading(stage):
    return any(claim.upgrading for claim in stage.rpc.get(stage.name).holders)


def test_two_callers_of_one_client_exclude_each_other_and_busy_names_the_holder(stage):
    client = stage.connect(owner="ada")
    first = client.lock(stage.name, value="at work")
    with fails("Busy") as busy:
        client.lock(stage.name, timeout=0)
    holder = {"owner": "ada", "mode": "write", "token": first.token, "value": "at work"}
    assert busy[0].holders == [holder]
    first.release()
    assert client.lock(stage.name, timeout=0).token > first.token


def test_readers_share_and_a_writer_waits_for_all_of_them(stage):
    client = stage.connect()
    readers = [client.lock(stage.name, mode="read", timeout=0) for _ in range(2)]
    writer = stage.queue(client)
    readers[0].release()
    assert modes(stage) == [READ]
    readers[1].release()
    assert writer.token > max(reader.token for reader in readers)


def test_waiters_are_granted_in_order(stage):
    client = stage.connect()
    holder = client.lock(stage.name)
    for waiter in [stage.queue(client, owner) for owner in "abc"]:
        assert not waiter.done()
        holder.release()
        assert waiter.token > holder.token
        holder = waiter


def test_a_wait_that_times_out_is_busy_and_leaves_nothing(stage):
    stage.rival()
    # Before its first renewal. After that one, a server has only a second to give its answer.
    with fails("Busy"):
        stage.connect().lock(stage.name, timeout=0.1)
    assert stage.waiters() == []


def test_a_cancelled_wait_leaves_the_queue(stage):
    stage.rival()
    waiter = stage.queue(stage.connect())
    waiter.cancel()
    with fails("Cancelled"):
        waiter.result()
    wait_until(lambda: not stage.waiters())


def test_names_and_owners_arrive_exactly(stage):
    # 255 characters, which is more in bytes and in UTF-16.
    name = f"{stage.name} \"'\\%\n e\u0301 ".ljust(255, "\N{LOCK}")
    stage.connect().lock(name, owner="Zoë \N{KEY}")
    assert stage.rpc.holders(name) == ["Zoë \N{KEY}"]


def test_a_claim_has_a_default_owner_and_a_ttl_of_a_minute(stage):
    stage.connect().lock(stage.name)
    (claim,) = stage.rpc.get(stage.name).holders
    assert str(stage.driver.process.pid) in claim.owner
    assert claim.expire_time.ToMilliseconds() - claim.lock_time.ToMilliseconds() == 60_000


def test_a_lease_and_a_place_in_the_queue_outlive_their_ttl(stage):
    client = stage.connect()
    holder = client.lock(stage.name, ttl=SHORT_TTL_S)
    waiter = stage.queue(client, ttl=SHORT_TTL_S)
    place = stage.rpc.get(stage.name).waiters[0].queue_time
    stage.await_time(SHORT_TTL_S + 0.5)
    assert not holder.lost()
    assert stage.rpc.get(stage.name).waiters[0].queue_time == place
    holder.release()
    assert not waiter.lost()
    waiter.release()
    assert holder.events == []


def test_a_second_release_does_nothing(stage):
    lease = stage.connect().lock(stage.name)
    lease.release()
    stage.rival()
    lease.release()
    assert stage.holders() == ["rival"]
    assert not lease.lost()


def test_at_least_keeps_a_released_lock_taken(stage):
    stage.connect().lock(stage.name, at_least=60).release()
    assert [claim.kept for claim in stage.rpc.get(stage.name).holders] == [True]


def test_hundreds_of_callers_share_one_client(stage):
    client = stage.connect()
    leases = [client.start("lock", name=f"{stage.name}/{number}") for number in range(300)]
    tokens = [lease.token for lease in leases]
    listed = stage.rpc.locks.List(prefix=stage.name, page_size=1000).locks
    assert {lock.name: lock.holders[0].fencing_token for lock in listed} == {
        f"{stage.name}/{number}": token for number, token in enumerate(tokens)
    }
    for release in [lease.start("release") for lease in leases]:
        release.result()
    assert not stage.rpc.locks.List(prefix=stage.name).locks


def test_lock_all_takes_all_or_none(stage):
    client, other = stage.connect(), f"{stage.name}/other"
    locks = [{"name": other, "mode": "read"}, {"name": stage.name, "mode": "write"}]
    release_rival = stage.rival()
    with fails("Busy"):
        client.take("lock_all", locks=locks, timeout=0)
    assert modes(stage, other) == []
    release_rival()
    lease = client.take("lock_all", locks=locks)
    assert (modes(stage), modes(stage, other)) == ([WRITE], [READ])
    with fails("InvalidArgument"):
        client.take("lock_all", locks=[])
    lease.release()
    assert modes(stage) == modes(stage, other) == []


def test_an_upgrade_waits_for_other_readers_and_gets_a_new_token(stage):
    release_rival = stage.rival(mode=READ)
    lease = stage.connect().lock(stage.name, mode="read")
    with fails("Busy"):
        lease.upgrade(timeout=0)
    assert modes(stage) == [READ, READ]
    upgrade = start_upgrade(stage, lease)
    release_rival()
    assert upgrade.token > lease.token
    assert lease.status()["token"] == upgrade.token
    assert modes(stage) == [WRITE]


def test_the_second_of_two_upgrades_is_a_deadlock(stage):
    client = stage.connect()
    first, second = (client.lock(stage.name, mode="read") for _ in range(2))
    upgrade = start_upgrade(stage, first)
    with fails("Deadlock"):
        second.upgrade()
    second.release()
    assert upgrade.token > second.token


def test_a_cancelled_upgrade_leaves_a_read_lease_that_can_upgrade_later(stage):
    release_rival = stage.rival(mode=READ)
    lease = stage.connect().lock(stage.name, mode="read")
    upgrade = start_upgrade(stage, lease)
    upgrade.cancel()
    with fails("Cancelled"):
        upgrade.result()
    wait_until(lambda: not upgrading(stage))
    release_rival()
    assert modes(stage) == [READ]
    lease.upgrade()
    assert modes(stage) == [WRITE]


def test_a_downgrade_keeps_the_token_and_lets_no_writer_in(stage):
    client = stage.connect()
    lease = client.lock(stage.name)
    writer = stage.queue(client)
    assert lease.downgrade()["token"] == lease.token
    assert (modes(stage), stage.waiters()) == ([READ], ["waiter"])
    lease.release()
    assert writer.token > lease.token


def test_reentry_has_the_same_token_and_the_lock_stays_taken_until_both_end(stage):
    client = stage.connect()
    outer = client.lock(stage.name)
    waiter = stage.queue(client)
    inner = client.lock(stage.name, within=outer, reentrant=True)
    assert inner.token == outer.token
    inner.release()
    assert stage.waiters() == ["waiter"]
    outer.release()
    assert waiter.token > outer.token


def test_reentry_into_an_ended_lease_is_a_loss_and_not_a_new_lease(stage):
    client = stage.connect()
    outer = client.lock(stage.name)
    stage.rpc.locks.Revoke(name=stage.name, reason="test", force=True)
    with fails("LeaseLost"):
        client.lock(stage.name, within=outer, reentrant=True)
    assert stage.holders() == []


def test_callers_that_wait_for_each_other_are_told_of_the_deadlock(stage):
    client, names = stage.connect(), [stage.name, f"{stage.name}/other"]
    held = [client.lock(name) for name in names]
    waits = [client.start("lock", name=names[1 - side], within=held[side]) for side in (0, 1)]
    wait_until(lambda: any(wait.done() for wait in waits))
    victim = 0 if waits[0].done() else 1
    with fails("Deadlock"):
        waits[victim].result()
    held[victim].release()
    assert waits[1 - victim].token > held[victim].token


@pytest.mark.parametrize(
    "fields",
    [{"name": ""}, {"name": "n" * 256}, {"ttl": 0.5}, {"ttl": 86_401}, {"owner": "o" * 256}],
    ids=["empty name", "long name", "short ttl", "long ttl", "long owner"],
)
def test_a_bad_request_is_invalid_and_harms_no_other(stage, fields):
    client = stage.connect()
    with fails("InvalidArgument"):
        client.take("lock", **{"name": stage.name} | fields)
    client.lock(stage.name, timeout=0)


def test_too_many_locks_in_one_request_exceed_a_limit(stage):
    locks = [{"name": f"{stage.name}/{number}", "mode": "write"} for number in range(1001)]
    with fails("LimitExceeded"):
        stage.connect().take("lock_all", locks=locks)


def test_a_request_too_large_for_a_frame_fails_alone(stage):
    client = stage.connect()
    release_rival = stage.rival()
    waiter = stage.queue(client)
    with fails("InvalidArgument", "LimitExceeded"):
        client.lock(f"{stage.name}/large", value="v" * (5 << 20))
    release_rival()
    waiter.release()
