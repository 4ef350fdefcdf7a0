"""The database goes away, hangs or fails over, or a borrower spoils a connection."""

import pytest

from lockyard_server.connpool import PoolState, PoolTimeout
from tests.connpool.fakes import borrow
from tests.harness.waiting import wait_until


def test_a_recently_used_connection_is_not_validated(make_pool, manager):
    pool = make_pool()
    assert borrow(pool) is borrow(pool)
    assert not manager.validating.arrivals


def test_a_connection_that_died_while_idle_is_never_lent(make_pool, events):
    pool = make_pool(validate_after=0)
    conn = borrow(pool)
    assert borrow(pool) is conn
    conn.valid = False
    assert borrow(pool) is not conn
    wait_until(lambda: events.closes == ["invalid"])


def test_a_hanging_validation_is_waited_for_only_once(make_pool, manager):
    pool = make_pool(min_idle=0, validate_after=0, io_timeout=0.2)
    with pool.connection() as first, pool.connection() as second, pool.connection() as third:
        pass
    wait_until(lambda: pool.state().idle == pool.state().size)
    manager.validating.shut()
    manager.validating.arrivals.clear()
    assert borrow(pool) not in (first, second, third)
    assert len(wait_until(lambda: manager.validating.arrivals)) == 1
    manager.validating.open()
    wait_until(lambda: first.closed and second.closed and third.closed)


def test_a_connection_returned_in_a_bad_state_is_not_passed_to_a_waiter(make_pool, events, threads):
    pool = make_pool(max_size=1)
    with pool.connection() as conn:
        waiter = threads.submit(borrow, pool)
        wait_until(lambda: pool.state().waiting)
        conn.broken = True
    assert waiter.result() is not conn
    assert events.closes == ["broken"]


def test_a_connection_whose_borrower_was_interrupted_is_not_lent_again(make_pool, events):
    pool = make_pool(max_size=1)
    with pytest.raises(KeyboardInterrupt), pool.connection() as conn:
        raise KeyboardInterrupt
    assert borrow(pool) is not conn
    assert events.closes == ["interrupted"]


def test_a_manager_that_raises_on_return_and_on_close_costs_no_slot(make_pool, manager):
    manager.has_broken = manager.close = lambda conn: 1 / 0
    pool = make_pool(max_size=1)
    assert borrow(pool) is not borrow(pool)


def test_a_hanging_close_blocks_no_borrower_and_costs_no_slot(make_pool, manager):
    manager.closing.shut()
    pool = make_pool(max_size=1, io_timeout=0.1)
    with pool.connection() as conn:
        conn.broken = True
    assert borrow(pool) is not conn
    assert not conn.closed


def test_after_a_failover_no_connection_to_the_old_node_is_lent(make_pool, manager, events):
    pool = make_pool(min_idle=0)
    with pool.connection() as lent:
        with pool.connection() as idle:
            manager.connecting.shut()
            with pytest.raises(PoolTimeout):
                borrow(pool, timeout=0)
        pool.discard_all()
        manager.connecting.open()
        wait_until(lambda: len(events.closes) == 2)
        was_being_opened = manager.made[2]
        assert (idle.closed, was_being_opened.closed, lent.closed) == (True, True, False)
    assert borrow(pool) is manager.made[3]
    wait_until(lambda: events.closes == ["discarded"] * 3)


def test_a_connection_being_validated_during_a_failover_is_not_lent(make_pool, manager, threads):
    pool = make_pool(validate_after=0)
    old = borrow(pool)
    manager.validating.shut()
    waiter = threads.submit(borrow, pool)
    wait_until(lambda: pool.state().waiting)
    pool.discard_all()
    manager.validating.open()
    assert waiter.result() is not old


def test_a_timeout_carries_the_last_connect_failure(make_pool, manager, events):
    manager.connect_error = refused = ConnectionRefusedError("nobody home")
    pool = make_pool()
    wait_until(lambda: refused in events.errors)
    with pytest.raises(PoolTimeout, match="cannot connect: nobody home") as raised:
        borrow(pool, timeout=0.01)
    assert raised.value.last_error is raised.value.__cause__ is refused


def test_waiters_outlast_an_outage(make_pool, manager, events, threads):
    manager.connect_error = ConnectionRefusedError()
    pool = make_pool(max_size=1)
    waiters = [threads.submit(borrow, pool) for _ in range(4)]
    wait_until(lambda: pool.state().waiting == 4 and len(events.errors) > 1)
    manager.connect_error = None
    assert {waiter.result() for waiter in waiters} == set(manager.made)
    with pool.connection(), pytest.raises(PoolTimeout) as raised:
        borrow(pool, timeout=0)
    assert raised.value.last_error is None


def test_a_hanging_connect_is_timed_out_and_the_pool_refills(make_pool, manager, events):
    manager.connecting.shut()
    pool = make_pool(max_size=1, io_timeout=0.05)
    with pytest.raises(PoolTimeout, match=r"connecting took over 0\.05 s") as raised:
        borrow(pool, timeout=600, fail_fast=True)
    assert isinstance(raised.value.last_error, TimeoutError)
    wait_until(lambda: manager.connecting.arrivals and raised.value.last_error in events.errors)

    manager.connecting.admit_newcomers()
    wait_until(lambda: pool.state().idle == 1)

    manager.connecting.open()
    wait_until(lambda: "surplus" in events.closes and len(manager.open_connections()) == 1)
    wait_until(lambda: pool.state() == PoolState(size=1, idle=1, in_use=0, waiting=0))


def test_a_connect_slower_than_its_timeout_is_still_used(make_pool, manager, events):
    manager.connecting.shut()
    pool = make_pool(io_timeout=0.01, min_backoff=600, max_backoff=600)
    wait_until(lambda: events.errors)
    manager.connecting.open()
    assert borrow(pool) is manager.made[0]


def test_fail_fast_gives_up_on_the_first_failure_and_then_without_connecting(make_pool, manager):
    manager.connect_error = ConnectionRefusedError()
    pool = make_pool(min_idle=0, min_backoff=600, max_backoff=600)
    for _ in range(3):
        with pytest.raises(PoolTimeout) as raised:
            borrow(pool, timeout=600, fail_fast=True)
        assert raised.value.last_error is manager.connect_error
    assert len(manager.connecting.arrivals) == 1


@pytest.mark.parametrize("breaks", [False, True])
def test_fail_fast_waits_while_a_lent_connection_may_come_back(
    make_pool, manager, events, threads, breaks
):
    pool = make_pool()
    with pool.connection() as conn:
        manager.connect_error = ConnectionRefusedError()
        waiter = threads.submit(borrow, pool, timeout=600, fail_fast=True)
        wait_until(lambda: events.errors)
        assert pool.state().waiting == 1
        conn.broken = breaks
    if breaks:
        assert isinstance(waiter.exception(), PoolTimeout)
    else:
        assert waiter.result() is conn
