"""Several locks at once, conversion, re-entry, at_least, token checks and revocation."""

from concurrent.futures import ThreadPoolExecutor

from lockyard.v1 import lock_pb2 as pb
from lockyard.v1 import pool_pb2
from tests.harness.rpc import READ, WRITE, fails, new_id
from tests.harness.waiting import wait_until


def more(*names, mode=WRITE):
    return [pb.NamedMode(name=name, mode=mode) for name in names]


def convert(rpc, name, lease, mode, **fields):
    return rpc.locks.Convert(name=name, lease_id=lease.lease_id, mode=mode, **fields).lease


def start_upgrade(rpc, name, lease, **fields):
    call = rpc.locks.Convert.start(name=name, lease_id=lease.lease_id, mode=WRITE, **fields)
    wait_until(lambda: any(holder.upgrading for holder in rpc.get(name).holders))
    return call


def test_several_locks_are_granted_all_or_none_and_are_one_lease(a, b, name):
    x, y, z = (f"{name}/{letter}" for letter in "xyz")
    blocker = a.acquire(z)
    with fails("BUSY", z):
        b.acquire(x, more=more(y, z), timeout=0)
    with fails("BUSY", z):
        b.acquire(x, more=more(y, z), timeout=0.05)
    assert not a.locks.List(prefix=x).locks
    a.release(z, blocker)
    lease = b.acquire(x, more=more(y) + more(z, mode=READ))
    assert lease.fencing_token > blocker.fencing_token
    a.release(z, a.acquire(z, mode=READ, timeout=0))
    a.locks.Renew(name=y, lease_id=lease.lease_id)
    assert len({a.get(each).holders[0].lock_time.ToDatetime() for each in (x, y, z)}) == 1
    a.release(z, lease)
    assert not b.locks.List(prefix=name).locks


def test_a_thousand_locks_are_the_most(a, b, name):
    names = [f"{name}/{index}" for index in range(1001)]
    with fails("LIMIT_EXCEEDED"):
        a.acquire(names[0], more=more(*names[1:]))
    with fails("INVALID_ARGUMENT", "twice"):
        a.acquire(names[0], more=more(*names[:2]))
    b.release(names[500], a.acquire(names[1], more=more(*names[2:])))
    assert not a.locks.List(prefix=name).locks


def test_opposite_orders_both_finish(a, b, name):
    def take_turns(rpc, first, second):
        for _ in range(40):
            rpc.release(first, rpc.acquire(first, more=more(second)))

    with ThreadPoolExecutor() as threads:
        runs = [
            threads.submit(take_turns, a, f"{name}/x", f"{name}/y"),
            threads.submit(take_turns, b, f"{name}/y", f"{name}/x"),
        ]
    assert [run.result() for run in runs] == [None, None]


def test_several_locks_do_not_starve_and_are_granted_when_two_servers_each_free_one(a, b, name):
    x, y = f"{name}/x", f"{name}/y"
    held_x, held_y = a.acquire(x), b.acquire(y)
    both = a.queue_up(x, "both", more=more(y))
    a.release(x, held_x)
    with fails("BUSY", "promised to 'both'"):
        b.acquire(x, timeout=0)
    b.release(y, held_y)
    assert both.result().lease.fencing_token > held_y.fencing_token


def test_a_downgrade_lets_readers_in_but_not_a_waiting_writer(a, b, name):
    lease = a.acquire(name, owner="holder")
    reader, writer = b.queue_up(name, "reader", mode=READ), b.queue_up(name, "writer")
    assert convert(a, name, lease, READ).fencing_token == lease.fencing_token
    b.release(name, reader.result().lease)
    assert (b.holders(name), b.waiters(name)) == (["holder"], ["writer"])
    a.release(name, lease)
    assert writer.result().lease.fencing_token


def test_an_upgrade_goes_ahead_of_the_queue_and_gets_a_new_token(a, b, name):
    mine, theirs = a.acquire(name, mode=READ), b.acquire(name, mode=READ)
    writer = b.queue_up(name, "writer")
    upgrade = start_upgrade(a, name, mine)
    b.release(name, theirs)
    assert upgrade.result().lease.fencing_token > theirs.fencing_token
    assert not writer.done()


def test_of_two_readers_who_upgrade_one_fails_at_once_and_keeps_its_lease(a, b, name):
    first, second = a.acquire(name, mode=READ), b.acquire(name, mode=READ)
    upgrade = start_upgrade(a, name, first)
    with fails("DEADLOCK", "waits to upgrade"):
        convert(b, name, second, WRITE)
    assert b.release(name, second).found
    assert upgrade.result().lease.fencing_token


def test_an_upgrade_that_times_out_or_breaks_leaves_the_read_lease_and_the_queue_moving(a, b, name):
    mine = a.acquire(name, mode=READ)
    b.acquire(name, mode=READ)
    with fails("BUSY"):
        convert(a, name, mine, WRITE, timeout=0.05)
    upgrade = start_upgrade(a, name, mine)
    reader = b.queue_up(name, "reader", mode=READ)
    upgrade.cancel()
    reader.result()
    assert [holder.mode for holder in a.get(name).holders] == [READ] * 3


def test_a_late_copy_of_a_downgrade_does_not_undo_the_upgrade_after_it(a, b, name):
    lease = a.acquire(name)
    convert(a, name, lease, READ, step=1)
    upgraded = convert(a, name, lease, WRITE, step=2)
    assert convert(b, name, lease, WRITE, step=2).fencing_token == upgraded.fencing_token
    with fails("INVALID_ARGUMENT"):
        convert(b, name, lease, READ, step=1)
    assert a.get(name).holders[0].mode == WRITE


def test_re_entry_goes_ahead_and_the_last_release_frees_the_lock(a, b, name):
    outer = a.acquire(name)
    waiter = b.queue_up(name, "waiter")
    again = {"reenter_lease_id": outer.lease_id, "request_id": new_id()}
    inner = b.acquire(name, **again)
    assert a.acquire(name, **again).fencing_token == inner.fencing_token == outer.fencing_token
    a.release(name, outer)
    assert b.waiters(name) == ["waiter"]
    a.release(name, inner)
    assert waiter.result().lease.fencing_token > outer.fencing_token
    with fails("LEASE_LOST"):
        a.acquire(name, reenter_lease_id=outer.lease_id)


def test_a_reader_cannot_re_enter_as_a_writer(a, name):
    with fails("INVALID_ARGUMENT", "upgrade"):
        a.acquire(name, reenter_lease_id=a.acquire(name, mode=READ).lease_id)


def test_at_least_keeps_the_lock_after_a_release(a, b, name):
    lease = a.acquire(name, at_least=2)
    granted = a.get(name).holders[0].grant_time.ToDatetime()
    a.release(name, lease)
    with fails("LEASE_LOST"):
        a.locks.Renew(name=name, lease_id=lease.lease_id)
    b.acquire(name)
    assert (b.get(name).holders[0].grant_time.ToDatetime() - granted).total_seconds() >= 2


def test_at_least_outlasts_a_dead_holder_but_not_a_withdrawal(a, b, name):
    a.release(name, a.acquire(name, at_least=600), withdraw=True)
    a.acquire(name, at_least=600, ttl=1, timeout=0)
    wait_until(lambda: b.get(name).holders[0].kept)
    with fails("BUSY"):
        b.acquire(name, timeout=0)
    b.locks.Revoke(name=name, reason="run it again")
    assert a.acquire(name, timeout=0).fencing_token


def test_a_token_is_current_only_while_its_lease_is(a, b, name):
    def is_current(token):
        return b.locks.CheckToken(name=name, fencing_token=token).current

    lease = a.acquire(name)
    assert is_current(lease.fencing_token)
    assert not is_current(lease.fencing_token + 1)
    assert not is_current(0)
    a.release(name, lease)
    assert not is_current(lease.fencing_token)


def test_revoking_refuses_renewal_and_keeps_exclusion(a, b, name):
    lease = a.acquire(name, owner="stuck", more=more(f"{name}/too"))
    waiter = b.queue_up(name, "waiter")
    revoked = b.locks.Revoke(name=f"{name}/too", reason="hung").revoked
    assert [claim.owner for claim in revoked] == ["stuck"]
    with fails("LEASE_LOST", "revoked: 'hung'"):
        a.locks.Renew(name=name, lease_id=lease.lease_id)
    assert b.holders(name) == ["stuck"]
    a.release(name, lease)
    assert waiter.result().lease.fencing_token


def test_a_forced_revocation_frees_a_resource_now_and_leaves_it_dirty(a, b, name):
    a.configure(name, [pool_pb2.ResourceSpec(name="r")], cleaning=True)
    lease = a.checkout(name)
    b.locks.Revoke(pool=name, resource="r", reason="hung", force=True)
    assert a.resources(name)["r"].state == pool_pb2.RESOURCE_STATE_DIRTY
    with fails("LEASE_LOST", "revoked: 'hung'"):
        a.give_back(name, lease)


def test_a_late_withdrawal_frees_every_lock_that_at_least_kept(a, b, name):
    lease = a.acquire(name, more=more(f"{name}/1", f"{name}/2"), at_least=600, ttl=1)
    wait_until(lambda: b.get(name).holders[0].kept)
    b.release(f"{name}/1", lease, withdraw=True)
    assert not a.locks.List(prefix=name).locks
