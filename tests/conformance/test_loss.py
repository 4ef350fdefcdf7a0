"""A holder learns of its loss first, and what it does afterwards harms nobody."""

from tests.conformance.driver import Client, fails
from tests.conformance.stage import CONNECT_TIMEOUT_S, SHORT_TTL_S
from tests.harness.waiting import wait_until


def is_told_before_the_next_grant(stage, lease):
    stage.rival()
    (rival,) = stage.rpc.get(stage.name).holders
    return lease.await_loss() < rival.grant_time.ToMilliseconds() / 1000


def test_a_holder_cut_off_in_silence_is_told_before_the_next_grant(stage):
    client, proxy = stage.behind_proxy()
    # Its margin of 1.5 s is more than a loaded machine delays a signal.
    lease = client.lock(stage.name, ttl=15)
    proxy.blackhole()
    assert is_told_before_the_next_grant(stage, lease)
    proxy.heal()
    with fails("LeaseLost"):
        lease.release()
    assert stage.holders() == ["rival"]
    assert len(lease.events) == 1


def test_a_lease_is_counted_from_its_request_and_not_from_the_reply(stage):
    client, proxy = stage.behind_proxy()
    # The reply takes longer than the margin, and later renewals do not get through.
    proxy.delay(1.2)
    lease = client.start("lock", name=stage.name, ttl=10)
    wait_until(stage.holders)
    proxy.blackhole(replies=False)
    assert is_told_before_the_next_grant(stage, lease)


def test_a_failed_renewal_is_no_loss_while_there_is_time(stage):
    client, proxy = stage.behind_proxy(connect_timeout=CONNECT_TIMEOUT_S)
    lease = client.lock(stage.name, ttl=12)
    granted_at = stage.renewed_at()
    proxy.refuse()
    proxy.cut()
    # Until its first renewal has been failing for longer than the connect timeout.
    stage.await_time(4 + CONNECT_TIMEOUT_S + 0.5)
    proxy.heal()
    wait_until(lambda: stage.renewed_at() != granted_at)
    assert not lease.lost()
    lease.release()


def test_a_paused_holder_knows_of_its_loss_as_soon_as_it_runs_again(stage):
    client, proxy = stage.behind_proxy()
    lease = client.lock(stage.name, ttl=SHORT_TTL_S)
    stage.driver.freeze()
    stage.rival()
    # No server can tell it, and this question is there before any timer has run.
    proxy.blackhole()
    status = lease.start("status")
    stage.driver.thaw()
    assert status.result()["lost"]
    lease.await_loss()
    proxy.heal()
    with fails("LeaseLost"):
        lease.release()
    assert stage.holders() == ["rival"]


def test_a_paused_waiter_drops_out_and_queues_again(stage):
    release_rival = stage.rival()
    waiter = stage.queue(stage.connect(), ttl=SHORT_TTL_S)
    stage.driver.freeze()
    wait_until(lambda: not stage.waiters(), interval=0.05)
    stage.driver.thaw()
    wait_until(stage.waiters)
    release_rival()
    assert not waiter.lost()
    waiter.release()


def test_a_waiter_paused_until_the_server_hangs_up_keeps_its_place(stage):
    server = stage.own_server()
    release_rival = stage.rival()
    waiter = stage.queue(stage.connect(server))
    (place,) = stage.rpc.get(stage.name).waiters
    stage.driver.freeze()
    # It misses gRPC's pings, and the server's farewell reads as RESOURCE_EXHAUSTED in some stacks.
    wait_until(lambda: not server.metric("lockyard_lock_waiters"), interval=0.2)
    stage.driver.thaw()
    wait_until(lambda: waiter.done() or server.metric("lockyard_lock_waiters"), interval=0.05)
    assert not waiter.done(), waiter.result()
    assert stage.rpc.get(stage.name).waiters[0].queue_time == place.queue_time
    release_rival()
    waiter.release()


def test_a_grant_that_ran_out_during_a_pause_is_not_handed_over(stage):
    release_rival = stage.rival()
    waiter = stage.queue(stage.connect(), ttl=SHORT_TTL_S)
    stage.driver.freeze()
    release_rival()
    release_rival = stage.rival()
    stage.driver.thaw()
    wait_until(lambda: waiter.done() or stage.waiters())
    assert not waiter.done(), waiter.result()
    release_rival()
    assert not waiter.lost()


def test_a_grant_that_grew_old_during_a_pause_is_not_taken_up_after_a_failover(stage, database):
    fail_over = stage.move_to(database)
    release_rival = stage.rival()
    waiter = stage.queue(stage.connect(), ttl=6)
    stage.driver.freeze()
    release_rival()
    stage.await_time(3.1)
    fail_over()
    stage.driver.thaw()
    wait_until(lambda: waiter.done() or stage.waiters())
    assert not waiter.done(), waiter.result()


def test_a_holder_keeps_its_lease_through_the_grace_period_of_a_failover(stage, database):
    fail_over = stage.move_to(database)
    lease = stage.connect().lock(stage.name, ttl=SHORT_TTL_S)
    fail_over()
    stage.await_time(SHORT_TTL_S)
    assert not lease.lost()
    lease.release()


def test_a_revoked_lease_is_lost_at_its_next_renewal_and_stays_until_it_is_released(stage):
    client = stage.connect()
    lease = client.lock(stage.name, ttl=9)
    (revoked,) = stage.rpc.locks.Revoke(name=stage.name, reason="maintenance").revoked
    # By its own count it would have been lost only 0.9 s before its end.
    assert lease.await_loss() < revoked.expire_time.ToMilliseconds() / 1000 - 1.5
    with fails("Busy"):
        client.lock(stage.name, timeout=0)
    with fails("LeaseLost"):
        lease.downgrade()
    with fails("LeaseLost") as lost:
        lease.release()
    assert "maintenance" in lost[0].message
    wait_until(lambda: not stage.holders())
    assert stage.rpc.locks.Get(name=stage.name).now.seconds < revoked.expire_time.seconds


def test_a_release_is_the_first_to_learn_of_a_loss(stage):
    lease = stage.connect().lock(stage.name)
    stage.rpc.locks.Revoke(name=stage.name, reason="test", force=True)
    stage.rival()
    with fails("LeaseLost"):
        lease.release()
    assert stage.holders() == ["rival"]


def test_a_grant_that_the_database_has_forgotten_is_lost_at_its_next_renewal(stage, database):
    lease = stage.connect().lock(stage.name, ttl=SHORT_TTL_S)
    # As after a failover to a replica that missed the grant: the claim is there, its token is not.
    database.query(
        stage.server.db_url,
        "UPDATE lockyard_names AS n JOIN lockyard_claims AS c USING (name)"
        " SET c.token = c.token - 1, c.version = c.version + 1, n.version = n.version + 1"
        " WHERE name = %s",
        [f"l{stage.name}"],
    )
    lease.await_loss()


def test_closing_ends_leases_waits_and_watches(stage):
    client = stage.connect()
    lease = client.lock(stage.name)
    waiter = stage.queue(client)
    watch = client.start("watch", name=stage.name)
    watch.event(0)
    client.close()
    assert stage.holders() == stage.waiters() == []
    lease.await_loss()
    watch.result()
    with fails("InvalidArgument"):
        waiter.result()
    with fails("InvalidArgument"):
        client.lock(stage.name)
    client.close()


def test_a_process_ends_by_itself_even_if_its_server_is_silent(stage):
    driver, proxy = stage.own_driver(), stage.proxy()
    Client(driver, addresses=[stage.server.address]).lock(stage.name)
    Client(driver, addresses=[proxy.address], connect_timeout=CONNECT_TIMEOUT_S).lock(
        f"{stage.name}/cut off"
    )
    proxy.blackhole()
    assert driver.end_input() == 0
    assert stage.holders() == []
