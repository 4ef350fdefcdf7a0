"""Requests and replies that are lost, and servers that go away."""

import pytest

from tests.conformance.driver import fails
from tests.conformance.stage import CONNECT_TIMEOUT_S, SHORT_CONNECT_TIMEOUT_S
from tests.harness.proxy import Proxy
from tests.harness.rpc import READ, WRITE
from tests.harness.waiting import wait_until


def lose_reply(proxy, start, has_taken_effect):
    proxy.blackhole(requests=False)
    command = start()
    wait_until(has_taken_effect)
    proxy.cut()
    proxy.heal()
    return command


def go_down(proxy):
    proxy.refuse()
    proxy.cut()


def claims(stage):
    return [(claim.mode, claim.fencing_token) for claim in stage.rpc.get(stage.name).holders]


def test_a_lost_grant_gives_one_lease_that_one_release_frees(stage):
    client, proxy = stage.behind_proxy()
    # A second read lease would be granted beside the first, so a retry under a new id would show.
    lease = lose_reply(
        proxy, lambda: client.start("lock", name=stage.name, mode="read"), stage.holders
    )
    assert [(READ, lease.token)] == claims(stage)
    lease.release()
    assert stage.holders() == []


def test_a_lost_reply_to_a_release_is_no_loss(stage):
    client, proxy = stage.behind_proxy()
    lease = client.lock(stage.name)
    lose_reply(proxy, lambda: lease.start("release"), lambda: not stage.holders()).result()
    assert not lease.lost()


def test_a_lost_reply_to_an_upgrade_gives_the_token_that_was_granted(stage):
    client, proxy = stage.behind_proxy()
    lease = client.lock(stage.name, mode="read")
    upgrade = lose_reply(
        proxy, lambda: lease.start("upgrade"), lambda: claims(stage)[0][0] == WRITE
    )
    assert [(WRITE, upgrade.token)] == claims(stage)


def test_a_release_lost_in_transit_is_sent_again(stage):
    client, proxy = stage.behind_proxy()
    lease = client.lock(stage.name)
    proxy.blackhole()
    release = lease.start("release")
    wait_until(proxy.held_bytes)
    proxy.heal(drop_held=True)
    release.result()
    assert stage.holders() == []


def test_a_release_goes_on_in_the_background_after_it_was_unavailable(stage):
    client, proxy = stage.behind_proxy(connect_timeout=CONNECT_TIMEOUT_S)
    lease = client.lock(stage.name)
    go_down(proxy)
    with fails("Unavailable"):
        lease.release()
    proxy.heal()
    stage.await_free()


def test_a_cancel_that_crosses_its_grant_frees_the_lock(stage):
    client, proxy = stage.behind_proxy()
    release_rival = stage.rival()
    # A release in place of a withdrawal would keep the lock for at_least.
    waiter = stage.queue(client, at_least=600)
    proxy.blackhole(requests=False)
    release_rival()
    wait_until(lambda: stage.holders() == ["waiter"])
    waiter.cancel()
    with fails("Cancelled"):
        waiter.result()
    proxy.heal()
    stage.await_free()


def test_cancels_that_race_their_grants_leave_nothing_behind(stage):
    client = stage.connect()
    for turn in range(40):
        command = client.start("lock", name=stage.name)
        # Each of these takes about as long as a part of the lock's own round trip.
        for _ in range(turn % 4):
            stage.holders()
        command.cancel()
        if command.succeeds():
            command.release()
        else:
            with fails("Cancelled"):
                command.result()
    stage.await_free()


def test_an_upgrade_cancelled_as_it_is_granted_is_undone(stage):
    client, proxy = stage.behind_proxy()
    lease = client.lock(stage.name, mode="read")
    proxy.blackhole(requests=False)
    upgrade = lease.start("upgrade")
    wait_until(lambda: claims(stage)[0][0] == WRITE)
    upgrade.cancel()
    with fails("Cancelled"):
        upgrade.result()
    proxy.heal()
    wait_until(lambda: claims(stage) == [(READ, lease.status()["token"])])


def test_a_wait_cancelled_during_an_outage_is_withdrawn_after_it(stage):
    client, proxy = stage.behind_proxy()
    stage.rival()
    waiter = stage.queue(client)
    go_down(proxy)
    waiter.cancel()
    with fails("Cancelled"):
        waiter.result()
    assert stage.waiters() == ["waiter"]
    proxy.heal()
    wait_until(lambda: not stage.waiters())


def test_a_call_that_ends_unavailable_gives_back_the_grant_it_never_heard_of(stage):
    client, proxy = stage.behind_proxy(connect_timeout=CONNECT_TIMEOUT_S)
    proxy.blackhole(requests=False)
    command = client.start("lock", name=stage.name)
    wait_until(stage.holders)
    go_down(proxy)
    with fails("Unavailable"):
        command.result()
    proxy.heal()
    stage.await_free()


def test_a_resent_wait_has_only_the_rest_of_its_timeout(stage):
    client, proxy = stage.behind_proxy()
    stage.rival()
    waiter = client.start("lock", name=stage.name, timeout=2)

    # If each copy had the whole timeout, none would reach it.
    def ends_between_cuts():
        proxy.cut()
        return waiter.done()

    wait_until(ends_between_cuts, interval=1)
    with fails("Busy", "Unavailable"):
        waiter.result()
    wait_until(lambda: not stage.waiters())


@pytest.mark.parametrize("fault", [Proxy.refuse, Proxy.blackhole])
def test_a_call_that_nothing_answers_is_unavailable_and_the_client_recovers(stage, fault):
    proxy = stage.proxy()
    fault(proxy)
    client = stage.connect(proxy, connect_timeout=SHORT_CONNECT_TIMEOUT_S)
    with fails("Unavailable"):
        client.lock(stage.name)
    proxy.heal()
    wait_until(lambda: client.start("lock", name=stage.name).succeeds())


@pytest.mark.parametrize("fault", [Proxy.refuse, Proxy.blackhole])
def test_a_dead_first_address_is_passed_over(stage, fault):
    dead = stage.proxy()
    fault(dead)
    stage.connect(dead, stage.server).lock(stage.name, timeout=0)
    assert stage.holders()


def test_leases_and_waits_outlast_a_crash_and_a_restart_of_their_server(stage):
    server = stage.own_server()
    client = stage.connect(server)
    holder = client.lock(stage.name)
    first, second = stage.queue(client, "first"), stage.queue(client, "second")
    places = [claim.queue_time for claim in stage.rpc.get(stage.name).waiters]
    server.kill()
    server.start()
    holder.release()
    assert first.token > holder.token
    assert [claim.queue_time for claim in stage.rpc.get(stage.name).waiters] == places[1:]
    server.terminate()
    server.start()
    first.release()
    assert second.token > first.token


@pytest.mark.parametrize("fault", [go_down, Proxy.blackhole])
def test_leases_and_waits_fail_over_to_another_server_in_time(stage, fault):
    ttl = 7
    client, proxy = stage.behind_proxy(stage.proxy(stage.venue.second_server))
    holder = client.lock(stage.name, ttl=ttl)
    waiter = stage.queue(client, ttl=ttl)
    fault(proxy)
    stage.await_time(ttl)
    assert not holder.lost()
    holder.release()
    assert waiter.token > holder.token


def test_a_server_without_its_database_is_left_for_another(stage, database):
    to_database = stage.proxy(database)
    server = stage.own_server(db_url=to_database.reroute(stage.server.db_url))
    second = stage.proxy()
    second.refuse()
    client = stage.connect(server, second)
    lease = client.lock(stage.name)
    second.heal()
    go_down(to_database)
    lease.release()
    assert stage.holders() == []


def test_an_accepted_wait_outlasts_an_outage_longer_than_the_connect_timeout(stage):
    client, proxy = stage.behind_proxy(connect_timeout=CONNECT_TIMEOUT_S)
    release_rival = stage.rival()
    waiter = stage.queue(client, ttl=12)

    def renewed_at():
        return stage.rpc.get(stage.name).waiters[0].lock_time

    # A server says nothing to a waiter, so only the answer to a renewal shows that it was accepted.
    queued_at = renewed_at()
    wait_until(lambda: renewed_at() != queued_at)
    client.lock(f"{stage.name}/later").release()
    go_down(proxy)
    stage.await_time(CONNECT_TIMEOUT_S + 0.5)
    proxy.heal()
    release_rival()
    waiter.release()
