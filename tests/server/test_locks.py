"""Locks through unary calls, with callers on two servers."""

import time
from datetime import timedelta

import grpc
import pytest

from tests.harness.rpc import READ, WRITE, error_of, fails, new_id
from tests.harness.waiting import wait_until


def let_pass(rpc, name, seconds):
    """On the database's clock, and without looking at the name, which would expire its claims."""

    def now():
        return rpc.locks.Get(name=f"{name}/clock").now.ToDatetime()

    end = now() + timedelta(seconds=seconds)
    wait_until(lambda: now() > end)


def test_a_writer_excludes_everybody_until_it_releases(a, b, name):
    first = a.acquire(name, owner="first")
    for mode in (READ, WRITE):
        with fails("BUSY", "held by 'first' (write)"):
            b.acquire(name, mode=mode, timeout=0)
    assert b.release(name, first).found
    assert a.acquire(name, timeout=0).fencing_token > first.fencing_token


def test_readers_share_and_keep_a_writer_out(a, b, name):
    one, two = a.acquire(name, mode=READ, owner="one"), b.acquire(name, mode=READ, owner="two")
    assert a.holders(name) == ["one", "two"]
    writer = a.queue_up(name, "writer")
    b.release(name, one)
    assert a.waiters(name) == ["writer"]
    b.release(name, two)
    assert writer.result().lease.fencing_token > two.fencing_token


def test_busy_has_its_own_status_and_names_the_holders(a, name):
    a.acquire(name, owner="holder")
    with pytest.raises(grpc.RpcError) as caught:
        a.acquire(name, timeout=0)
    assert caught.value.code() == grpc.StatusCode.ABORTED
    assert [claim.owner for claim in error_of(caught.value).holders] == ["holder"]


def test_waiters_are_served_in_order_and_neighbouring_readers_together(a, b, name):
    holder = a.acquire(name)
    plan = [(b, "r1", READ), (a, "r2", READ), (b, "w1", WRITE), (a, "r3", READ), (b, "w2", WRITE)]
    calls = {owner: rpc.queue_up(name, owner, mode=mode) for rpc, owner, mode in plan}
    leases = [holder]
    for turn in (["r1", "r2"], ["w1"], ["r3"], ["w2"]):
        highest = max(lease.fencing_token for lease in leases)
        for lease in leases:
            a.release(name, lease)
        leases = [calls[owner].result().lease for owner in turn]
        assert sorted(b.holders(name)) == turn
        assert all(lease.fencing_token > highest for lease in leases)


def test_readers_who_keep_arriving_do_not_starve_a_writer(a, b, name):
    reader = a.acquire(name, mode=READ)
    writer = b.queue_up(name, "writer")
    with fails("BUSY"):
        a.acquire(name, mode=READ, timeout=0)
    late = a.queue_up(name, "late", mode=READ)
    a.release(name, reader)
    b.release(name, writer.result().lease)
    assert late.result().lease.fencing_token > writer.result().lease.fencing_token


def test_a_refusal_never_comes_from_a_stale_cache(a, b, name):
    lease = a.acquire(name)
    b.release(name, lease)
    again = a.acquire(name, timeout=0)
    b.release(name, again)
    assert a.holders(name) == []


def test_a_stale_cache_never_grants(a, b, name):
    a.release(name, a.acquire(name))
    b.acquire(name, owner="other")
    with fails("BUSY", "other"):
        a.acquire(name, timeout=0)


def test_a_wait_that_times_out_leaves_nothing(a, b, name):
    holder = a.acquire(name)
    with fails("BUSY"):
        b.acquire(name, timeout=0.1, request_id=new_id())
    assert a.get(name).waiter_count == 0
    a.release(name, holder)
    assert a.holders(name) == []


def test_a_timeout_that_races_the_grant_gives_a_lease_or_leaves_nothing(a, b, name):
    for round_number in range(30):
        holder = a.acquire(name, timeout=0)
        call = b.locks.Acquire.start(name=name, timeout=round_number * 0.0005)
        a.release(name, holder)
        if call.exception() is None:
            b.release(name, call.result().lease)
        lock = a.get(name)
        assert (lock.holder_count, lock.waiter_count) == (0, 0)


def test_the_first_try_after_a_dead_holders_ttl_gets_the_lock(a, b, name):
    a.acquire(name, ttl=1)
    let_pass(b, name, 1)
    assert a.acquire(name, timeout=0).fencing_token


def test_a_waiter_is_granted_when_the_lease_ends_and_not_before(a, b, name):
    a.acquire(name, ttl=1)
    b.acquire(name)
    (dead,) = a.locks.History(name=name).entries
    expiry = dead.end_time.ToDatetime()
    assert expiry >= dead.grant_time.ToDatetime() + timedelta(seconds=1)
    assert a.get(name).holders[0].grant_time.ToDatetime() >= expiry


def test_an_ended_lease_reports_its_loss_and_leaves_the_successor_alone(a, b, name):
    old = a.acquire(name, ttl=1)
    b.acquire(name, owner="successor")
    with fails("LEASE_LOST"):
        a.locks.Renew(name=name, lease_id=old.lease_id)
    with fails("LEASE_LOST"):
        a.release(name, old)
    assert a.holders(name) == ["successor"]


def test_an_ended_lease_is_lost_even_if_nobody_took_the_lock(a, b, name):
    lease = a.acquire(name, ttl=1)
    let_pass(b, name, 1)
    with fails("LEASE_LOST"):
        a.locks.Renew(name=name, lease_id=lease.lease_id)


def test_renewing_on_any_server_moves_the_deadline(a, b, name):
    lease = a.acquire(name, ttl=30)
    before = a.get(name).holders[0]
    assert b.locks.Renew(name=name, lease_id=lease.lease_id).valid_for.seconds == 30
    after = a.get(name).holders[0]
    assert after.lock_time.ToDatetime() > before.lock_time.ToDatetime()
    assert (after.expire_time.ToDatetime() - after.lock_time.ToDatetime()).total_seconds() == 30


def test_a_renewal_after_the_release_does_not_bring_the_lock_back(a, b, name):
    lease = a.acquire(name)
    b.release(name, lease)
    with fails("LEASE_LOST"):
        a.locks.Renew(name=name, lease_id=lease.lease_id)
    assert b.holders(name) == []


def test_a_waiter_whose_claim_has_ended_is_never_granted(a, b, name):
    holder = a.acquire(name)
    frozen = b.locks.Acquire.start(name=name, ttl=1, request_id=new_id(), caller_renews=True)
    with fails("LEASE_LOST"):
        frozen.result()
    a.release(name, holder)
    assert b.holders(name) == []


def test_waiters_who_die_together_are_gone_after_one_ttl(a, b, name):
    holder = a.acquire(name)
    dead = [
        b.locks.Acquire.start(name=name, ttl=4, request_id=new_id(), caller_renews=True)
        for _ in range(20)
    ]
    wait_until(lambda: a.get(name).waiter_count == len(dead))
    deadlines = [claim.expire_time for claim in a.get(name).waiters]
    live = a.queue_up(name, "live")
    a.release(name, holder)
    # The first of them is granted, but gets no time for it.
    dead_holder = wait_until(lambda: a.get(name).holders)[0]
    assert dead_holder.expire_time == deadlines[0]
    assert live.result().lease.fencing_token


def test_a_live_waiter_keeps_its_place_beyond_its_ttl_and_knows_how_long_it_has(a, b, name):
    holder = a.acquire(name)
    sent = time.monotonic()
    waiter = b.queue_up(name, "patient", ttl=4)
    first = a.get(name).waiters[0]
    let_pass(a, name, 4.1)
    a.release(name, holder)
    valid_for = waiter.result().lease.valid_for.ToTimedelta().total_seconds()
    asked = time.monotonic()
    state = a.locks.Get(name=name)
    (held,) = state.lock.holders
    assert held.queue_time == first.queue_time
    assert valid_for > 8
    left = (held.expire_time.ToDatetime() - state.now.ToDatetime()).total_seconds()
    assert sent + valid_for <= max(asked, time.monotonic()) + left


@pytest.mark.parametrize(
    "pair", [("a", "A"), ("a", "a "), ("é", "e\u0301"), ("a\0", "a"), ("%", "_"), ("'\\", "'")]
)
def test_names_are_compared_byte_for_byte(a, b, name, pair):
    for ending in pair:
        a.acquire(name + ending, owner=ending, timeout=0)
    assert [b.holders(name + ending) for ending in pair] == [[ending] for ending in pair]


def test_the_longest_name_and_owner_fit_even_in_an_error(a, b):
    name, owner = new_id() + "🔒" * 239, "🙂" * 255
    for _ in range(4):
        a.acquire(name, mode=READ, owner=owner, value="🙂" * 1024)
    assert b.holders(name) == [owner] * 4
    with fails("BUSY"):
        b.acquire(name, timeout=0)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": ""}, "1 to 255 characters, not 0"),
        ({"name": "x" * 256}, "1 to 255 characters, not 256"),
        ({"ttl": 0}, "ttl must be from 1 s to 24 h"),
        ({"ttl": 86_401}, "ttl must be from 1 s to 24 h"),
        ({"ttl": -5}, "ttl must be"),
        ({"timeout": -1}, "timeout must be"),
        ({"at_least": 10**6}, "at_least must be"),
        ({"mode": 7}, "mode 7 is unknown"),
        ({"owner": "x" * 256}, "owner can have at most 255"),
        ({"request_id": "x" * 65}, "request_id must be"),
        ({"request_id": "a\nb"}, "request_id must be"),
        ({"caller_renews": True}, "needs a request_id"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(a, name, fields, cause):
    with fails("INVALID_ARGUMENT", cause):
        a.locks.Acquire(**{"name": name, **fields})
    assert a.holders(name) == []


def test_listing_pages_through_a_prefix_and_shows_no_ids(a, b, name):
    leases = [a.acquire(f"{name}/{index}") for index in range(7)]
    a.acquire(f"{name}0")
    a.release(f"{name}/3", leases[3])
    names, token = [], ""
    while True:
        page = b.locks.List(prefix=f"{name}/", page_size=2, page_token=token)
        names += [lock.name for lock in page.locks]
        assert not any(lease.lease_id in str(page) for lease in leases)
        if not (token := page.next_page_token):
            break
    assert names == [f"{name}/{index}" for index in (0, 1, 2, 4, 5, 6)]


def test_a_long_queue_stays_in_order_while_two_servers_change_it(a, b, name):
    holder = a.acquire(name)
    calls = [(a, b)[index % 2].queue_up(name, str(index)) for index in range(50)]
    for index in (7, 8, 40):
        calls[index].cancel()
    wait_until(lambda: a.get(name).waiter_count == 47)
    for index, call in enumerate(calls):
        if not call.cancelled():
            (a, b)[index % 3 == 0].release(name, holder)
            holder = call.result().lease
            assert a.holders(name) == b.holders(name) == [str(index)]
