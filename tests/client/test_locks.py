"""Taking, holding and releasing locks on a healthy server."""

import dataclasses
import json
import os
import threading
from datetime import UTC, timedelta

import pytest

import lockyard
from tests.client.conditions import holders, is_free, wait_for_queue, wait_out, waiters
from tests.harness.waiting import STEADY_TTL_S, wait_until


def test_a_writer_excludes_others_until_its_block_ends(client, other, name):
    with client.lock(name, owner="first", value="v") as lease:
        with pytest.raises(lockyard.Busy) as busy:
            other.lock(name, mode="read", timeout=0)
        [holder] = busy.value.holders
        assert (holder.owner, holder.mode, holder.value) == ("first", "write", "v")
        assert holder.fencing_token == lease.fencing_token
        assert holder.grant_time.tzinfo is UTC
        assert (lease.name, lease.names, lease.mode) == (name, (name,), "write")
    assert other.lock(name, timeout=0).fencing_token > lease.fencing_token
    assert not lease.lost.is_set()
    assert lease.remaining() == 0


def test_a_wait_that_times_out_leaves_nothing(client, other, name):
    other.lock(name)
    with pytest.raises(lockyard.Busy):
        client.lock(name, timeout=timedelta(milliseconds=400))
    assert waiters(other, name) == []


def test_a_lease_is_renewed_in_the_background(client, other, name):
    with client.lock(name, ttl=STEADY_TTL_S) as lease:
        wait_out(other, name, STEADY_TTL_S + 0.1)
        assert client.check_token(name, lease.fencing_token)
        assert 0 < lease.remaining() <= STEADY_TTL_S - lease.margin


def test_a_waiter_keeps_its_place_past_its_ttl(client, other, name, in_thread):
    held = other.lock(name)
    first = in_thread(client.lock, name, ttl=STEADY_TTL_S, owner="first")
    wait_for_queue(other, name, 1)
    in_thread(other.lock, name)
    wait_for_queue(other, name, 2)
    wait_out(other, name, STEADY_TTL_S + 0.1)
    held.release()
    assert first.result().remaining() > 0
    assert holders(other, name) == ["first"]


def test_later_readers_do_not_overtake_a_waiting_writer(client, other, name, in_thread):
    readers = [client.lock(name, mode="read"), other.lock(name, mode="read")]
    writer = in_thread(client.lock, name)
    wait_for_queue(other, name, 1)
    with pytest.raises(lockyard.Busy):
        client.lock(name, mode="read", timeout=0)
    for reader in readers:
        reader.release()
    assert writer.result().mode == "write"


def test_many_threads_of_one_client_exclude_each_other(client, name, in_thread):
    seen = []

    def work():
        for _ in range(10):
            with client.lock(name) as lease:
                seen.append(lease.fencing_token)
                os.sched_yield()
                seen.append(lease.fencing_token)

    for worker in [in_thread(work) for _ in range(24)]:
        worker.result()
    assert seen == sorted(seen)
    assert len(set(seen)) == 240


def test_a_second_release_does_nothing(client, other, name):
    with client.lock(name) as lease:
        lease.release()
        successor = other.lock(name, timeout=0)
    assert other.check_token(name, successor.fencing_token)


def test_the_owner_defaults_to_the_environment_and_then_the_caller(
    connect, server, other, name, monkeypatch, in_thread
):
    client = connect(server.address)
    client.lock(name, mode="read")
    in_thread(client.lock, name, mode="read").result()
    monkeypatch.setenv("LOCKYARD_OWNER", "job 7")
    monkeypatch.setenv("LOCKYARD_SERVER", server.address)
    connect().lock(name, mode="read")
    connect(owner="given").lock(name, mode="read")
    first, second, *rest = holders(other, name)
    assert f":{os.getpid()}:" in first
    assert first != second
    assert rest == ["job 7", "given"]


def test_a_listing_goes_through_every_page(client, name):
    names = [f"{name}/{number:04}" for number in range(1100)]
    with client.lock_all(names[:1000]), client.lock_all(names[1000:]):
        assert [lock.name for lock in client.list(name)] == names


def test_a_revoked_lease_keeps_others_out_until_its_holder_lets_go(client, other, name):
    lease = client.lock(name, ttl=STEADY_TTL_S, owner="holder")
    told = threading.Event()
    lease.on_lost(lambda _: told.set())
    assert [claim.owner for claim in client.revoke(name, reason="bad deploy")] == ["holder"]
    lease.lost.wait()
    wait_until(told.is_set)
    assert "bad deploy" in lease.loss_reason
    assert not client.check_token(name, lease.fencing_token)
    assert holders(other, name) == ["holder"]
    with pytest.raises(lockyard.LeaseLost, match="bad deploy"):
        lease.release()
    assert is_free(other, name)


def test_a_callback_added_after_the_loss_is_called(client, name):
    lease = client.lock(name, ttl=1)
    client.revoke(name, reason="test", force=True)
    lease.lost.wait()
    told = []
    lease.on_lost(told.append)
    assert wait_until(lambda: told)[0].fencing_token == lease.fencing_token


def test_releasing_an_ended_lease_reports_it_and_spares_the_successor(client, other, name):
    lease = client.lock(name)
    other.revoke(name, reason="stuck", force=True, fencing_token=lease.fencing_token)
    successor = other.lock(name, timeout=0)
    with pytest.raises(lockyard.LeaseLost), lease:
        pass
    assert lease.lost.is_set()
    assert other.check_token(name, successor.fencing_token)


def test_a_loss_does_not_mask_the_exception_in_flight(client, other, name):
    lease = client.lock(name)
    other.revoke(name, reason="stuck", force=True)
    with pytest.raises(KeyError) as raised, lease:
        raise KeyError("mine")
    assert isinstance(raised.value.__context__, lockyard.LeaseLost)


def test_history_tells_how_claims_ended_the_latest_first(client, name):
    for owner in "abc":
        client.lock(name, owner=owner)
        client.revoke(name, reason=f"not {owner}", force=True)
    wait_until(lambda: len(list(client.history(name))) == 3)
    assert [(e.owner, e.outcome, e.reason) for e in client.history(prefix=name, limit=2)] == [
        ("c", "revoked", "not c"),
        ("b", "revoked", "not b"),
    ]


def test_at_least_keeps_a_lock_taken_after_its_release(client, other, name):
    client.lock(name, at_least=60).release()
    with pytest.raises(lockyard.Busy) as busy:
        other.lock(name, timeout=0)
    assert busy.value.holders[0].kept


def test_a_detached_lease_outlives_its_client_and_resumes_in_another(connect, server, name):
    with connect(server.address) as first:
        lease = first.lock(name)
        handle = lease.detach()
    assert handle.lease_id not in repr(handle) + repr(lease)
    handle = lockyard.LeaseHandle(**json.loads(json.dumps(dataclasses.asdict(handle))))
    second = connect(server.address)
    with second.resume(handle) as resumed:
        assert second.check_token(name, resumed.fencing_token)
        assert resumed.remaining() > 0
    assert is_free(second, name)
    with pytest.raises(lockyard.LeaseLost):
        second.resume(handle)
    with pytest.raises(lockyard.LeaseLost):
        second.release(handle)


def test_a_handle_releases_its_lease(client, name):
    client.release(client.lock(name).detach())
    assert is_free(client, name)


def test_closing_releases_leases_and_withdraws_waits(client, other, name, in_thread):
    lease = client.lock(f"{name}/held")
    other.lock(name)
    waiting = in_thread(client.lock, name)
    wait_for_queue(other, name, 1)
    client.close()
    assert is_free(other, f"{name}/held")
    assert waiters(other, name) == []
    assert lease.lost.is_set()
    with pytest.raises(lockyard.LeaseLost, match="closed"):
        lease.release()
    with pytest.raises(lockyard.InvalidArgument, match="closed"):
        waiting.result()
    with pytest.raises(lockyard.InvalidArgument, match="closed"):
        client.get(name)


def test_a_unix_socket_serves_like_a_port(connect, start_server, tmp_path, name):
    address = f"unix:{tmp_path}/socket"
    start_server(f"sqlite:///{tmp_path}/db", "--listen", address)
    client = connect(address)
    with client.lock(name, owner="local"):
        assert holders(client, name) == ["local"]
