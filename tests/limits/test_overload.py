"""A server that is far behind, judged by the order of its answers and never by their speed."""

import pytest

from lockyard_server.core import limits
from tests.harness.rpc import READ, fails, new_id, outcome
from tests.harness.server import Server
from tests.harness.waiting import wait_until


@pytest.fixture(scope="module")
def roomy(database):
    """With the default limits."""
    with Server(database.create_schema()) as server:
        yield server


def send_in_frames(stream, calls):
    return [
        tag for at in range(0, len(calls), 20_000) for tag in stream.send(*calls[at : at + 20_000])
    ]


def test_100000_leases_at_once_are_all_granted_and_hold_up_no_renewal(roomy, connect):
    def burst_is_overtaken():
        name = new_id()
        rpc, other = connect(roomy), connect(roomy)
        held = {"name": name, "lease_id": rpc.acquire(name).lease_id}
        last = {"name": f"{name}/last", "lease_id": "last"}
        stream = rpc.stream()
        burst = [{"acquire": {"name": f"{name}/{number}"}} for number in range(100_000)]
        burst.append({"acquire": {"name": last["name"], "request_id": "last"}})
        tags = send_in_frames(stream, burst)
        # The second would find no claim if it passed its own acquire.
        renewal, early = stream.send({"renew": held}, {"renew": last})

        stream.wait([renewal])
        other.acquire(f"{name}/other")
        overtaken = other.holders(f"{name}/99999") == []

        results = stream.wait([*tags, renewal, early])
        assert [each for each in results if outcome(each) != "OK"] == []
        return overtaken

    # If this process is held up, its calls come after the burst. A server that serves in the order
    # of arrival fails every time.
    assert any(burst_is_overtaken() for _ in range(3))


def test_10000_wait_for_one_lock_and_keep_their_order(roomy, connect, name):
    rpc = connect(roomy)
    holder, stream = rpc.acquire(name), rpc.stream()
    tags = stream.send(*({"acquire": {"name": name, "owner": str(n)}} for n in range(10_000)))
    assert outcome(*stream.ask({"acquire": {"name": name, "timeout": {}}})) == "BUSY"
    assert rpc.get(name).waiter_count == 10_000
    assert rpc.waiters(name) == [str(number) for number in range(1000)]
    rpc.release(name, holder)
    assert outcome(*stream.wait(tags[:1])) == "OK"
    # Their withdrawals must not be in the backlog that a later test measures.
    stream.call.cancel()
    wait_until(lambda: not rpc.get(name).waiter_count, interval=0.1)


def test_others_are_served_while_a_huge_frame_is_taken_in(roomy, connect, name):
    other, stream = connect(roomy).stream(), connect(roomy).stream()
    first, last = f"{name}/first", f"{name}/last"
    other.ask({"acquire": {"name": name}})
    # Calls that are refused make no backlog, so only the turns on the event loop let others in.
    tags = stream.send({"acquire": {"name": first}}, *[{}] * 199_998, {"acquire": {"name": last}})
    # The first refusal, since the rest could be taken in while a grant waits for the database.
    stream.wait(tags[1:2])
    assert outcome(*other.ask({"acquire": {"name": last, "timeout": {}}})) == "OK"


def test_a_flood_of_renewals_is_slowed_down_and_never_refused(roomy, connect, name):
    rpc = connect(roomy)
    renewal = {"renew": {"name": name, "lease_id": rpc.acquire(name).lease_id}}
    stream = rpc.stream()
    tags = stream.send(*[renewal] * 40_000)
    for tag in tags[::4000]:
        stream.wait([tag])
        assert roomy.metric("lockyard_backlog") < 10_000
    assert {outcome(result) for result in stream.wait(tags)} == {"OK"}


def test_a_flood_of_unary_acquires_holds_up_no_renewal_release_stream_or_read(roomy, connect):
    def flood_is_overtaken():
        name = new_id()
        rpc = connect(roomy)
        kept, ended = rpc.acquire(f"{name}/kept"), rpc.acquire(f"{name}/ended")
        # So that all of them are there at once, however slowly they are sent.
        roomy.freeze()
        flood = [rpc.locks.Acquire.start(name=f"{name}/{number}") for number in range(1500)]
        stream = rpc.stream()
        tags = stream.send({"acquire": {"name": f"{name}/streamed"}})
        others = [
            rpc.locks.Renew.start(name=f"{name}/kept", lease_id=kept.lease_id),
            rpc.locks.Release.start(name=f"{name}/ended", lease_id=ended.lease_id),
            rpc.locks.Get.start(name=name),
        ]
        answered = []
        for call in (*flood, *others):
            call.add_done_callback(answered.append)
        roomy.thaw()

        tokens = sorted(call.result().lease.fencing_token for call in flood)
        streamed = stream.wait(tags)[0].lease.fencing_token
        assert streamed
        assert [call.exception() for call in others] == [None] * 3
        return streamed < tokens[1000] and set(others) <= set(answered[:1000])

    # A thread of gRPC's sends the stream's frame, and may be held up until the flood is over.
    assert any(flood_is_overtaken() for _ in range(3))


def test_a_burst_of_more_unary_calls_than_a_connection_carries_is_served_in_full(
    roomy, connect, name
):
    rpc = connect(roomy)
    rpc.get(name)
    roomy.freeze()
    burst = [
        rpc.locks.Get.start(name=f"{name}/{number}")
        for number in range(limits.MAX_CALLS_PER_CONNECTION + 1000)
    ]
    roomy.thaw()
    assert {call.exception() for call in burst} == {None}


def test_unary_waits_leave_their_connection_room_for_the_release(roomy, connect, name):
    rpc, other = connect(roomy), connect(roomy)
    holder = rpc.acquire(name)
    most = limits.MAX_WAITS_PER_CONNECTION
    waits = [rpc.locks.Acquire.start(name=name, mode=READ) for _ in range(most)]
    wait_until(lambda: other.get(name).waiter_count == most, interval=0.1)
    with fails("LIMIT_EXCEEDED", "use the stream"):
        rpc.acquire(name)
    other.acquire(f"{name}/other")
    rpc.release(name, holder)
    assert {wait.exception() for wait in waits} == {None}
    rpc.acquire(f"{name}/later")
