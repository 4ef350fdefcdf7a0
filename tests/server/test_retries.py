"""Requests that are repeated, cancelled, or arrive late."""

import json
import queue
import subprocess

from lockyard.v1 import lock_pb2
from tests.harness.rpc import READ, fails, message, new_id
from tests.harness.waiting import wait_until


def test_a_repeated_acquire_gives_the_same_lease_and_one_release_frees_it(a, b, name):
    request_id = new_id()
    first, again = a.acquire(name, request_id=request_id), b.acquire(name, request_id=request_id)
    assert (again.lease_id, again.fencing_token) == (request_id, first.fencing_token)
    a.release(name, again)
    assert b.holders(name) == []


def test_a_repeated_acquire_renews(a, b, name):
    lease = a.acquire(name, request_id=new_id())
    before = a.get(name).holders[0].lock_time.ToDatetime()
    b.acquire(name, request_id=lease.lease_id)
    assert a.get(name).holders[0].lock_time.ToDatetime() > before


def test_an_id_cannot_be_reused_for_another_request(a, name):
    lease = a.acquire(name, mode=READ, request_id=new_id())
    with fails("INVALID_ARGUMENT", "in use for another request"):
        a.acquire(name, request_id=lease.lease_id)


def test_a_broken_wait_keeps_its_place_for_the_retry(a, b, name):
    holder, request_id = a.acquire(name), new_id()
    a.queue_up(name, "first", request_id=request_id).cancel()
    second = a.queue_up(name, "second")
    a.release(name, holder)
    assert a.waiters(name) == ["first", "second"]
    b.release(name, b.acquire(name, request_id=request_id))
    assert second.result().lease.fencing_token


def test_a_broken_wait_without_an_id_is_withdrawn(a, name):
    a.acquire(name)
    a.queue_up(name, "anonymous").cancel()
    wait_until(lambda: a.waiters(name) == [])


def test_both_copies_of_a_request_get_the_one_lease(a, b, name):
    holder, request_id = a.acquire(name), new_id()
    calls = [rpc.queue_up(name, "twice", request_id=request_id) for rpc in (a, b, a)]
    a.release(name, holder)
    assert len({call.result().lease.fencing_token for call in calls}) == 1


def test_a_late_cancel_does_not_take_the_retrys_lease(a, b, name):
    holder, request_id = a.acquire(name), new_id()
    first = a.queue_up(name, "retried", request_id=request_id)
    retry = b.locks.Acquire.start(name=name, request_id=request_id)
    b.release(name, holder)
    retry.result()
    first.cancel()
    a.locks.Renew(name=name, lease_id=request_id)
    assert a.holders(name) == ["retried"]


def test_the_timeout_of_an_earlier_copy_does_not_remove_the_retry(a, b, name):
    holder, request_id = a.acquire(name), new_id()
    first = a.queue_up(name, "retried", request_id=request_id, timeout=4)
    second = a.queue_up(name, "second")
    retry = b.locks.Acquire.start(name=name, request_id=request_id)
    with fails("BUSY"):
        first.result()
    a.release(name, holder)
    assert retry.result().lease.lease_id == request_id
    assert not second.done()


def test_a_release_withdraws_a_wait(a, b, name):
    a.acquire(name)
    waiter = a.queue_up(name, "waiter", request_id=(request_id := new_id()))
    assert b.locks.Release(name=name, lease_id=request_id).found
    with fails("LEASE_LOST"):
        waiter.result()
    assert a.waiters(name) == []


def test_an_acquire_that_arrives_after_its_withdrawal_is_refused(a, b, name):
    request_id = new_id()
    assert not a.locks.Release(name=name, lease_id=request_id, withdraw=True).found
    with fails("LEASE_LOST"):
        b.acquire(name, request_id=request_id)
    assert b.acquire(name, timeout=0).fencing_token


def test_a_third_copy_does_not_bring_back_a_lease_that_was_sent_twice(a, b, name):
    lease = a.acquire(name, request_id=new_id())
    b.acquire(name, request_id=lease.lease_id)
    b.release(name, lease)
    with fails("LEASE_LOST"):
        a.acquire(name, request_id=lease.lease_id)


def test_a_repeated_release_is_no_loss(a, b, name):
    lease = a.acquire(name)
    assert a.release(name, lease).found
    assert not b.release(name, lease, retried=True).found


def test_a_renewal_with_a_token_that_the_store_never_reached_is_refused(a, name):
    lease = a.acquire(name)
    a.locks.Renew(name=name, lease_id=lease.lease_id, fencing_token=lease.fencing_token)
    with fails("LEASE_LOST"):
        a.locks.Renew(name=name, lease_id=lease.lease_id, fencing_token=lease.fencing_token + 1)


def test_a_commit_that_lands_after_its_withdrawal_is_shut_out(
    database, mysql_url, start_proxy, start_server, connect, name
):
    proxy = start_proxy(database.address)
    slow, direct = connect(start_server(proxy.reroute(mysql_url))), connect(start_server(mysql_url))
    slow.release(name, slow.acquire(name))
    proxy.blackhole(replies=False)
    call = slow.locks.Acquire.start(name=name, request_id=(request_id := new_id()))
    wait_until(proxy.held_bytes)
    direct.locks.Release(name=name, lease_id=request_id, withdraw=True)
    proxy.heal()
    with fails("LEASE_LOST"):
        call.result()
    assert direct.holders(name) == []


def acquire_call(tag, name, **fields):
    request = message(lock_pb2.AcquireRequest, {"name": name, **fields})
    return lock_pb2.Call(tag=tag, acquire=request)


def test_one_frame_carries_many_calls_in_order_and_a_bad_one_harms_no_other(a, name):
    release = lock_pb2.ReleaseRequest(name=name, lease_id="first")
    calls = [
        acquire_call(1, name, request_id="first"),
        acquire_call(2, name, timeout=0),
        acquire_call(3, ""),
        lock_pb2.Call(tag=4),
        acquire_call(5, name, owner="heir"),
        lock_pb2.Call(tag=6, release=release),
    ]
    frames = a.stub.Stream(iter([lock_pb2.StreamRequest(calls=calls)]), timeout=30)
    kinds = {result.tag: result.WhichOneof("response") for f in frames for result in f.results}
    assert kinds.keys() == {1, 2, 3, 4, 5, 6}
    assert [kinds[tag] for tag in range(2, 7)] == ["error", "error", "error", "lease", "released"]
    assert a.holders(name) == ["heir"]


def test_a_broken_stream_ends_no_lease(a, name):
    outbox = queue.Queue()
    stream = a.stub.Stream(iter(outbox.get, None), timeout=30)
    outbox.put(lock_pb2.StreamRequest())
    assert not next(stream).results
    outbox.put(lock_pb2.StreamRequest(calls=[acquire_call(1, name, request_id="kept")]))
    assert next(stream).results[0].lease.lease_id == "kept"
    outbox.put(lock_pb2.StreamRequest(calls=[acquire_call(2, name)]))
    wait_until(lambda: a.get(name).waiter_count)
    stream.cancel()
    outbox.put(None)
    wait_until(lambda: not a.get(name).waiter_count)
    assert a.get(name).holder_count == 1


def test_grpcurl_alone_can_acquire_renew_and_release(server, grpcurl, name):
    def call(method, **fields):
        command = [grpcurl, "-plaintext", "-d", json.dumps(fields), server.address, method]
        return subprocess.run(command, capture_output=True, text=True, timeout=30)

    service = "lockyard.v1.LockService"
    lease = json.loads(call(f"{service}/Acquire", name=name, ttl="30s").stdout)["lease"]
    refused = call(f"{service}/Acquire", name=name, mode="MODE_READ", timeout="0s")
    assert '"BUSY"' in refused.stderr
    held = {"name": name, "lease_id": lease["lease_id"]}
    assert json.loads(call(f"{service}/Renew", **held).stdout) == {"valid_for": "30s"}
    assert json.loads(call(f"{service}/Release", **held).stdout) == {"found": True}
    assert json.loads(call("grpc.health.v1.Health/Check").stdout) == {"status": "SERVING"}


def test_a_lease_on_several_locks_is_not_judged_by_a_stale_copy_of_one(a, b, name):
    other = f"{name}/other"
    b.get(other)
    lease = a.acquire(name, more=[{"name": other}])
    # The second call brings the stale name into the batch of the first.
    calls = [
        lock_pb2.Call(tag=1, renew=lock_pb2.RenewRequest(name=name, lease_id=lease.lease_id)),
        lock_pb2.Call(tag=2, renew=lock_pb2.RenewRequest(name=other, lease_id="unknown")),
    ]
    frames = b.stub.Stream(iter([lock_pb2.StreamRequest(calls=calls)]), timeout=30)
    kinds = {result.tag: result.WhichOneof("response") for f in frames for result in f.results}
    assert kinds == {1: "renewed", 2: "error"}
