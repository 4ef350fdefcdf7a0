"""Each limit refuses the caller that reaches it, nobody else, and only for as long as it must."""

from contextlib import ExitStack, closing

import grpc
import pytest

from lockyard.v1 import lock_pb2
from lockyard_server.core import limits
from tests.access.keys import entry, secret, write_keys
from tests.harness.rpc import READ, Rpc, fails, new_id, outcome
from tests.harness.server import Server
from tests.harness.waiting import DEFAULT_TIMEOUT_S, wait_until

FLAGS = ("--max-leases=8", "--max-waiters=2", "--max-watchers=2", "--max-requests=6")


@pytest.fixture(scope="module")
def tight(database):
    with Server(database.create_schema(), *FLAGS) as server:
        yield server


@pytest.fixture(scope="module")
def connect():
    """Connections stay open: a new one that got an old one's port would be the same caller."""
    with ExitStack() as stack:
        yield lambda server, key=None: stack.enter_context(closing(Rpc(server.address, key)))


def outcomes(stream, calls):
    return [outcome(result) for result in stream.ask(*calls)]


def acquires(name, count, **fields):
    return [{"acquire": {"name": f"{name}/{number}", **fields}} for number in range(count)]


def is_granted(rpc, name):
    return outcomes(rpc.stream(), acquires(name, 1)) == ["OK"]


def test_leases_are_limited_until_one_is_released(tight, connect, name):
    rpc = connect(tight)
    rpc.acquire(f"{name}/many", more=[{"name": f"{name}/{number}"} for number in range(5)])
    rpc.acquire(f"{name}/a")
    last = rpc.acquire(f"{name}/b", request_id=new_id())
    with fails("LIMIT_EXCEEDED", "--max-leases"):
        rpc.acquire(name)
    assert not is_granted(rpc, f"{name}/stream")
    assert is_granted(connect(tight), f"{name}/other")
    retry = rpc.acquire(f"{name}/b", request_id=last.lease_id)
    assert retry.fencing_token == last.fencing_token
    rpc.release(f"{name}/b", last)
    rpc.acquire(name)


@pytest.mark.parametrize("ending", ["expired", "released on another server"])
def test_leases_that_end_unseen_stop_counting(ending, tight, start_server, connect, name):
    rpc, ttl = connect(tight), 1 if ending == "expired" else 3600
    leases = {f"{name}/{n}": rpc.acquire(f"{name}/{n}", ttl=ttl) for n in range(8)}
    if ending != "expired":
        elsewhere = connect(start_server(tight.db_url))
        assert not is_granted(rpc, f"{name}/more")
        for lock, lease in leases.items():
            elsewhere.release(lock, lease)
    wait_until(lambda: is_granted(rpc, f"{name}/more"), interval=0.1)


def test_a_waiter_too_many_is_refused_and_leaves_nothing(tight, connect, name):
    other, rpc = connect(tight), connect(tight)
    holder = other.acquire(name)
    waits = [rpc.queue_up(name, owner, mode=READ) for owner in "ab"]
    with fails("LIMIT_EXCEEDED", "--max-waiters"):
        rpc.acquire(name, owner="c")
    rpc.acquire(f"{name}/free")
    waits.append(other.queue_up(name, "other", mode=READ))
    assert rpc.waiters(name) == ["a", "b", "other"]
    other.release(name, holder)
    assert all(wait.result().lease.fencing_token for wait in waits)
    with fails("BUSY"):
        rpc.acquire(name, timeout=0.01)


def test_a_repeat_at_the_limits_keeps_the_place_of_its_first_call(tight, connect, name):
    other, rpc = connect(tight), connect(tight)
    holder = other.acquire(name)
    rpc.acquire(f"{name}/held", more=[{"name": f"{name}/{number}"} for number in range(5)])
    waits = [rpc.queue_up(name, owner, mode=READ, request_id=owner) for owner in "ab"]
    stream = rpc.stream()
    repeat = stream.send({"acquire": {"name": name, "owner": "a", "mode": READ, "request_id": "a"}})
    # Each of these is decided after the repeat, and after whatever that has led to.
    for _ in range(3):
        stream.ask({"release": {"name": name, "lease_id": "none"}})
    assert rpc.waiters(name) == ["a", "b"]
    other.release(name, holder)
    assert stream.wait(repeat)[0].lease.fencing_token == waits[0].result().lease.fencing_token


def test_a_few_ended_leases_do_not_refuse_a_large_request_for_ever(tight, connect, name):
    rpc = connect(tight)
    rpc.acquire(f"{name}/brief", more=[{"name": f"{name}/{each}"} for each in "ab"], ttl=1)
    large = {"name": name, "more": [{"name": f"{name}/{number}"} for number in range(5)]}
    wait_until(lambda: outcome(*rpc.stream().ask({"acquire": large})) == "OK", interval=0.1)


def test_watchers_are_limited_until_one_leaves(tight, connect, name):
    rpc, request = connect(tight), lock_pb2.WatchRequest(name=name)
    watches = [rpc.stub.Watch(request, timeout=DEFAULT_TIMEOUT_S) for _ in range(2)]
    assert all(next(watch).snapshot for watch in watches)
    with fails("LIMIT_EXCEEDED", "--max-watchers"):
        next(rpc.stub.Watch(request))
    with fails("LIMIT_EXCEEDED", "--max-watchers"):
        rpc.locks.Poll(watch=request)
    connect(tight).locks.Poll(watch=request)
    watches[0].cancel()
    wait_until(lambda: rpc.locks.Poll.start(watch=request).code() == grpc.StatusCode.OK)


def test_a_caller_with_too_much_in_flight_still_renews_and_releases(tight, connect, name):
    rpc = connect(tight)
    lease = {"name": name, "lease_id": rpc.acquire(name).lease_id}
    before = tight.metric("lockyard_refusals_total", reason="limit_exceeded")
    results = rpc.stream().ask(*acquires(name, 9), {"renew": lease}, {"release": lease})
    assert list(map(outcome, results)) == ["OK"] * 6 + ["LIMIT_EXCEEDED"] * 3 + ["OK"] * 2
    assert all("--max-requests" in result.error.message for result in results[6:9])
    assert tight.metric("lockyard_refusals_total", reason="limit_exceeded") == before + 3
    assert is_granted(rpc, f"{name}/later")


def test_broken_calls_give_their_room_back(tight, connect, name):
    rpc = connect(tight)
    connect(tight).acquire(name)
    keeps_the_account = rpc.stream()
    keeps_the_account.ask(*acquires(name, 1))
    for _ in range(5):
        stream, call = rpc.stream(), rpc.queue_up(name, "unary")
        stream.send({"acquire": {"name": name}})
        wait_until(lambda: len(rpc.waiters(name)) == 2)
        assert call.cancel()
        assert stream.call.cancel()
        wait_until(lambda: not rpc.waiters(name))
    assert outcomes(keeps_the_account, acquires(f"{name}/after", 6)) == ["OK"] * 6


def test_keys_of_one_name_are_one_caller_on_any_connection(start_server, connect, tmp_path):
    entries = entry("ci", "use"), entry("ci", "use", key="next"), entry("other", "use")
    keys = write_keys(tmp_path / "keys.yaml", *entries)
    server = start_server(None, "--api-keys-file", keys, "--max-leases=1")
    assert is_granted(connect(server, secret("ci")), "first")
    assert not is_granted(connect(server, "next"), "second")
    assert is_granted(connect(server, secret("other")), "second")
    wait_until(lambda: "event='refused requests' caller='ci' count=1" in server.log())


def test_sizes_are_accepted_up_to_their_limits(server, connect, name):
    rpc = connect(server)
    more = [{"name": f"{name}/{number}"} for number in range(limits.MAX_NAMES_PER_REQUEST)]
    with fails("LIMIT_EXCEEDED", "locks in a request"):
        rpc.acquire(name, more=more)
    rpc.release(name, rpc.acquire(name, more=more[1:]))
    payload = "é" * (limits.MAX_PAYLOAD_BYTES // 2)
    with fails("LIMIT_EXCEEDED", "bytes of payload"):
        rpc.configure(name, [{"name": "r", "payload": payload + "x"}])
    rpc.configure(name, [{"name": "r", "payload": payload}])
    too_large = rpc.locks.Get.start(name="x" * limits.MAX_MESSAGE_BYTES)
    assert too_large.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    stream = rpc.stream()
    stream.send_bytes(b"\n\0" * (limits.MAX_CALLS_PER_FRAME + 1))
    with fails("LIMIT_EXCEEDED", "calls in a frame"):
        next(stream.call)
