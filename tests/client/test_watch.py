"""Watches and elections."""

import lockyard
from tests.client.conditions import wait_for_queue


def _told(event):
    return event.lock.name, [holder.owner for holder in event.lock.holders]


def test_a_watch_gives_the_current_state_and_then_changes(client, other, name):
    with client.watch(name) as watch:
        first = next(watch)
        assert (_told(first), first.initial, first.gap) == ((name, []), True, False)
        with other.lock(name):
            taken = next(watch)
        assert (_told(taken), taken.initial, taken.gap) == ((name, ["other"]), False, False)
        assert _told(next(watch)) == (name, [])
    assert list(watch) == []


def test_a_watch_on_another_server_reports_what_changed_meanwhile(
    connect, start_server, start_proxy, server, other, name
):
    first, second = start_proxy(server.address), start_proxy(start_server(server.db_url).address)
    second.refuse()
    freed, kept, taken = (f"{name}/{word}" for word in ("freed", "kept", "taken"))
    lease = other.lock(freed)
    other.lock(kept)
    watch = connect([first.address, second.address]).watch(prefix=name)
    assert sorted(_told(next(watch)) for _ in range(2)) == [(freed, ["other"]), (kept, ["other"])]
    first.refuse()
    first.cut()
    lease.release()
    lease = other.lock(taken)
    second.heal()
    events = [next(watch), next(watch)]
    assert sorted(map(_told, events)) == [(freed, []), (taken, ["other"])]
    assert all(event.gap and not event.initial for event in events)

    # A whole lease that comes and goes unseen leaves no difference, but is still no silent gap.
    second.refuse()
    second.cut()
    other.lock(freed).release()
    first.heal()
    assert next(watch).gap


def test_closing_a_watch_or_its_client_ends_a_blocked_reader(client, name, in_thread):
    for close in (lambda watch: watch.close(), lambda _: client.close()):
        watch = client.watch(name)
        next(watch)
        reading = in_thread(list, watch)
        close(watch)
        assert reading.result() == []


def test_an_election_has_one_leader_at_a_time(client, other, name, in_thread):
    election = client.election(name)
    with election.observe() as leaders:
        assert election.leader() is next(leaders) is None
        first = election.campaign("a:1", owner="a")
        leader = lockyard.Leader("a:1", "a", first.fencing_token)
        assert election.leader() == next(leaders) == leader
        second = in_thread(other.election(name).campaign, "b:2")
        wait_for_queue(other, name, 1)
        first.resign()
        assert next(leaders).fencing_token == second.result().fencing_token
        other.revoke(name, reason="deposed")
        assert election.leader() is None
