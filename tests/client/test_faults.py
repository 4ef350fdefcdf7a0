"""A faulty network, a failing server and a failing database, as a client meets them."""

from contextlib import suppress

import pytest

import lockyard
from tests.client.conditions import (
    holders,
    is_free,
    wait_for_grant,
    wait_for_queue,
    wait_out,
    waiters,
)
from tests.harness.database import Database
from tests.harness.waiting import wait_until

# Leaves time to notice a silent server and move to another, even after a stall of two seconds.
FAILOVER_TTL_S = 6


@pytest.fixture
def remote(connect, proxy, name):
    """A client that is already connected, through `proxy`."""
    client = connect(proxy.address, owner="remote")
    client.get(name)
    return client


def lock_in_the_end(client, name):
    """For a client with so short a connect_timeout that a healthy server can miss it."""

    def attempt():
        with suppress(lockyard.Unavailable):
            return client.lock(name)

    return wait_until(attempt)


def test_an_acquire_whose_reply_is_lost_makes_one_lease(remote, proxy, other, name, in_thread):
    proxy.blackhole(requests=False)
    acquiring = in_thread(remote.lock, name, mode="read")
    [granted] = wait_until(lambda: other.get(name).holders)
    proxy.heal(drop_held=True)
    lease = acquiring.result()
    assert lease.fencing_token == granted.fencing_token
    assert holders(other, name) == ["remote"]
    lease.release()
    assert is_free(other, name)


def test_a_grant_that_arrives_after_it_expired_is_not_used(remote, proxy, other, name, in_thread):
    proxy.blackhole(requests=False)
    acquiring = in_thread(remote.lock, name, ttl=1)
    wait_for_grant(other, name)
    proxy.blackhole()
    successor = other.lock(name)
    proxy.heal()
    wait_for_queue(other, name, 1)
    assert not acquiring.done()
    successor.release()
    assert acquiring.result().fencing_token > successor.fencing_token


def test_a_release_lost_in_transit_is_repeated(remote, proxy, other, name, in_thread):
    lease = remote.lock(name)
    proxy.blackhole()
    releasing = in_thread(lease.release)
    wait_until(proxy.held_bytes)
    proxy.heal(drop_held=True)
    releasing.result()
    assert is_free(other, name)


def test_a_release_whose_reply_is_lost_is_no_loss(remote, proxy, other, name, in_thread):
    lease = remote.lock(name)
    proxy.blackhole(requests=False)
    releasing = in_thread(lease.release)
    successor = other.lock(name)
    proxy.heal(drop_held=True)
    releasing.result()
    assert not lease.lost.is_set()
    assert other.check_token(name, successor.fencing_token)


def test_a_release_goes_on_after_its_caller_gave_up(connect, proxy, other, name):
    lease = lock_in_the_end(connect(proxy.address, connect_timeout=1), name)
    proxy.refuse()
    proxy.cut()
    with pytest.raises(lockyard.Unavailable):
        lease.release()
    proxy.heal()
    wait_until(lambda: is_free(other, name))


def test_a_renewal_in_flight_does_not_undo_a_release(remote, proxy, other, name, in_thread):
    lease = remote.lock(name, ttl=5)
    proxy.blackhole()
    wait_until(lambda: lease.remaining() < 2.7 and proxy.held_bytes())
    releasing = in_thread(lease.release)
    wait_until(lambda: lease.remaining() == 0)
    proxy.heal()
    releasing.result()
    assert is_free(other, name)


def test_failed_renewals_are_repeated_while_there_is_time(remote, proxy, other, name):
    with remote.lock(name, ttl=6) as lease:
        proxy.refuse()
        proxy.cut()
        wait_until(lambda: lease.remaining() < 3.1)
        proxy.heal()
        wait_until(lambda: lease.remaining() > 3.1)
        assert holders(other, name) == ["remote"]


def test_a_holder_that_hears_nothing_is_told_before_the_next_grant(
    remote, proxy, other, name, in_thread
):
    lease = remote.lock(name, ttl=1)
    proxy.blackhole()
    woken = in_thread(lease.lost.wait)
    successor = other.lock(name)
    assert lease.lost.is_set()
    assert woken.result()
    proxy.heal()
    with pytest.raises(lockyard.LeaseLost, match="could not be renewed"):
        lease.release()
    assert other.check_token(name, successor.fencing_token)


def test_a_lease_is_counted_from_the_request_and_not_the_reply(remote, proxy, name):
    proxy.delay(0.25)
    lease = remote.lock(name, ttl=10)
    assert lease.remaining() + lease.margin <= 10 - 0.5
    assert lease.margin >= 1


def test_a_loss_stays_even_if_the_server_kept_the_lease(remote, proxy, other, name):
    lease = remote.lock(name, ttl=5)
    proxy.blackhole(requests=False)
    lease.lost.wait()
    proxy.heal()
    assert holders(remote, name) == ["remote"]
    assert lease.lost.is_set()
    with pytest.raises(lockyard.LeaseLost):
        lease.release()
    wait_until(lambda: is_free(other, name))


def test_a_waiter_whose_place_expired_queues_again(remote, proxy, other, name, in_thread):
    held = other.lock(name)
    waiting = in_thread(remote.lock, name, ttl=1)
    wait_for_queue(other, name, 1)
    proxy.blackhole()
    wait_for_queue(other, name, 0)
    successor = in_thread(other.lock, name)
    wait_for_queue(other, name, 1)
    proxy.heal()
    wait_until(lambda: waiters(other, name) == ["other", "remote"])
    held.release()
    successor.result().release()
    assert waiting.result().fencing_token > successor.result().fencing_token


def test_a_wait_outlasts_connect_timeout_while_its_claim_lives(
    connect, proxy, other, name, in_thread
):
    held = other.lock(name)
    client = connect(proxy.address, connect_timeout=2)
    waiting = in_thread(client.lock, name, ttl=8)
    [queued] = wait_until(lambda: other.get(name).waiters)
    wait_until(lambda: other.get(name).waiters[0].lock_time > queued.lock_time)
    # This is answered after that renewal, so the client now knows that its wait was accepted.
    client.lock(f"{name}/later").release()
    proxy.refuse()
    proxy.cut()
    wait_out(other, name, 8 / 3 + 2.3)
    proxy.heal()
    held.release()
    assert other.check_token(name, waiting.result().fencing_token)


def test_a_wait_that_ends_in_unavailable_is_withdrawn(connect, proxy, other, name, in_thread):
    other.lock(name)
    waiting = in_thread(connect(proxy.address, connect_timeout=2).lock, name, timeout=4)
    wait_for_queue(other, name, 1)
    proxy.refuse()
    proxy.cut()
    with pytest.raises(lockyard.Unavailable):
        waiting.result()
    proxy.heal()
    wait_for_queue(other, name, 0)


def test_a_repeated_wait_that_times_out_leaves_nothing(remote, proxy, other, name, in_thread):
    other.lock(name)
    waiting = in_thread(remote.lock, name, timeout=3)
    wait_for_queue(other, name, 1)
    proxy.cut()
    with pytest.raises(lockyard.Busy):
        waiting.result()
    wait_for_queue(other, name, 0)


@pytest.mark.parametrize("fault", ["refuse", "blackhole"])
def test_calls_give_up_when_no_server_answers(connect, proxy, name, fault, in_thread):
    client = connect(proxy.address, connect_timeout=0.3)
    getattr(proxy, fault)()
    calls = [client.lock, client.get, lambda name: next(client.watch(name))]
    for call in [in_thread(call, name) for call in calls]:
        with pytest.raises(lockyard.Unavailable, match=proxy.address):
            call.result()


def test_calls_and_close_give_up_on_a_server_that_falls_silent(connect, proxy, name, in_thread):
    client = connect(proxy.address, connect_timeout=1)
    lease = lock_in_the_end(client, f"{name}/held")
    proxy.blackhole()
    for call in [in_thread(client.lock, name), in_thread(client.get, name)]:
        with pytest.raises(lockyard.Unavailable):
            call.result()
    client.close()
    assert lease.lost.is_set()


def test_dead_addresses_are_passed_over(connect, start_proxy, server, name):
    refusing, silent = start_proxy(server.address), start_proxy(server.address)
    refusing.refuse()
    silent.blackhole()
    client = connect(f"{refusing.address}, {silent.address},{server.address}")
    assert client.check_token(name, client.lock(name, timeout=0).fencing_token)


def test_an_idle_client_sends_nothing(connect, proxy, other, name):
    # Such a client would ask for a sign of life every half second.
    connect(proxy.address, connect_timeout=2).lock(name).release()
    wait_out(other, name, 0.3)

    def is_silent():
        before = proxy.received_bytes["requests"], proxy.accepted
        wait_out(other, name, 1.2)
        return (proxy.received_bytes["requests"], proxy.accepted) == before

    # Nothing bounds how late gRPC sends the last of its own acknowledgements.
    wait_until(is_silent)


@pytest.mark.parametrize("fault", ["kill", "freeze", "terminate"])
def test_failover_keeps_leases_and_places(
    connect, start_server, start_proxy, server, other, name, fault, in_thread
):
    doomed = start_server(server.db_url)
    spare = start_proxy(server.address)
    spare.refuse()
    client = connect([doomed.address, spare.address], owner="mover")
    lease = client.lock(f"{name}/held", ttl=FAILOVER_TTL_S)
    held = other.lock(name)
    waiting = in_thread(client.lock, name, ttl=FAILOVER_TTL_S)
    wait_for_queue(other, name, 1)
    in_thread(other.lock, name)
    wait_for_queue(other, name, 2)
    spare.heal()
    getattr(doomed, fault)()
    wait_out(other, name, FAILOVER_TTL_S + 0.1)
    assert waiters(other, name) == ["mover", "other"]
    held.release()
    waiting.result().release()
    lease.release()


def test_a_server_that_lost_its_database_is_left_for_one_that_has_not(
    connect, start_server, start_proxy, database, server, name
):
    cable = start_proxy(database.address)
    stranded = start_server(cable.reroute(server.db_url))
    spare = start_proxy(server.address)
    spare.refuse()
    client = connect([stranded.address, spare.address])
    with client.lock(name, ttl=FAILOVER_TTL_S) as lease:
        spare.heal()
        cable.blackhole()
        wait_out(client, name, FAILOVER_TTL_S + 0.1)
        assert client.check_token(name, lease.fencing_token)


def test_holders_and_waiters_ride_out_a_database_restart(connect, start_server, name, in_thread):
    with Database() as database:
        server = start_server(database.create_schema())
        client, hasty = (
            connect(server.address, connect_timeout=60),
            connect(server.address, connect_timeout=0.3),
        )
        lease = client.lock(name)
        waiting = in_thread(client.lock, name)
        wait_for_queue(client, name, 1)
        database.kill()
        for call in (hasty.lock, hasty.get):
            with pytest.raises(lockyard.Unavailable):
                call(f"{name}/other")
        database.start()
        lease.release()
        assert waiting.result().fencing_token > lease.fencing_token
        wait_until(lambda: is_free(client, f"{name}/other"))
        client.close()
        hasty.close()
