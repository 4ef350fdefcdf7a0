"""Watches and elections."""

from tests.conformance.driver import fails
from tests.conformance.stage import CONNECT_TIMEOUT_S, SHORT_CONNECT_TIMEOUT_S
from tests.harness.waiting import wait_until


def seen(watch, index):
    event = watch.event(index)
    return event["name"], [holder["owner"] for holder in event["holders"]], event["initial"]


def test_a_watch_gives_the_state_and_then_each_change_until_it_is_cancelled(stage):
    watch = stage.connect().start("watch", name=stage.name)
    assert seen(watch, 0) == (stage.name, [], True)
    release_rival = stage.rival()
    assert seen(watch, 1) == (stage.name, ["rival"], False)
    release_rival()
    assert seen(watch, 2) == (stage.name, [], False)
    assert not any(event["gap"] for event in watch.events)
    watch.cancel()
    watch.result()


def test_a_prefix_watch_begins_with_what_is_held(stage):
    first, second = f"{stage.name}/a", f"{stage.name}/b"
    stage.rpc.acquire(first, owner="a")
    watch = stage.connect().start("watch", prefix=f"{stage.name}/")
    assert seen(watch, 0) == (first, ["a"], True)
    stage.rival()
    stage.rpc.acquire(second, owner="b")
    assert seen(watch, 1) == (second, ["b"], False)


def test_a_watch_that_moves_to_another_server_reports_what_it_missed(stage):
    kept, freed, taken = (f"{stage.name}/{word}" for word in ("kept", "freed", "taken"))
    stage.rpc.acquire(kept)
    lease = stage.rpc.acquire(freed)
    second = stage.proxy(stage.venue.second_server)
    client, proxy = stage.behind_proxy(second)
    watch = client.start("watch", prefix=f"{stage.name}/")
    watch.event(1)
    second.refuse()
    proxy.blackhole()
    stage.rpc.release(freed, lease)
    stage.rpc.acquire(taken, owner="new")
    second.heal()
    assert {seen(watch, 2)[0], seen(watch, 3)[0]} == {freed, taken}
    for event in watch.events[2:]:
        assert (event["gap"], bool(event["holders"])) == (True, event["name"] == taken)


def test_a_watch_outlasts_an_outage_longer_than_the_connect_timeout(stage):
    client, proxy = stage.behind_proxy(connect_timeout=CONNECT_TIMEOUT_S)
    watch = client.start("watch", name=stage.name)
    watch.event(0)
    proxy.refuse()
    proxy.cut()
    stage.rival()
    stage.await_time(CONNECT_TIMEOUT_S + 0.5)
    proxy.heal()
    assert seen(watch, 1) == (stage.name, ["rival"], False)


def test_a_watch_or_a_query_that_cannot_begin_is_unavailable(stage):
    proxy = stage.proxy()
    proxy.refuse()
    client = stage.connect(proxy, connect_timeout=SHORT_CONNECT_TIMEOUT_S)
    for command in [client.start(op, name=stage.name) for op in ("watch", "leader")]:
        with fails("Unavailable"):
            command.result()


def test_leadership_passes_to_the_next_candidate_and_observers_follow(stage):
    client = stage.connect()
    observer = client.start("observe", name=stage.name)
    assert observer.event(0)["leader"] is None
    assert client.leader(stage.name) is None
    first = client.take("campaign", name=stage.name, value="host-1", owner="ada")
    leader = {"value": "host-1", "owner": "ada", "token": first.token}
    assert client.leader(stage.name) == observer.event(1)["leader"] == leader
    second = stage.queue(client, "bob", "campaign", value="host-2")
    first.release()
    leader = {"value": "host-2", "owner": "bob", "token": second.token}
    assert client.leader(stage.name) == leader
    wait_until(lambda: observer.events[-1]["leader"] == leader)


def test_a_revoked_leader_is_no_leader(stage):
    client = stage.connect()
    client.take("campaign", name=stage.name, value="host-1")
    observer = client.start("observe", name=stage.name)
    assert observer.event(0)["leader"]["value"] == "host-1"
    stage.rpc.locks.Revoke(name=stage.name, reason="test")
    assert client.leader(stage.name) is None
    assert observer.event(1)["leader"] is None
