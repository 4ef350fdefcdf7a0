"""Who gets which connection, and when it is closed, while the database is well."""

import gc
import inspect
import math
import threading
import time

import pytest

from lockyard_server.connpool import Events, PoolClosed, PoolConfig, PoolState, PoolTimeout
from tests.connpool.fakes import borrow
from tests.harness.waiting import wait_until


def test_it_warms_up_in_the_background(make_pool, manager, events):
    manager.connecting.shut()
    pool = make_pool(min_idle=2)
    assert pool.state().size == 0
    manager.connecting.open()
    wait_until(lambda: pool.state() == PoolState(size=2, idle=2, in_use=0, waiting=0))
    assert events.connects == 2


def test_one_borrower_at_a_time_needs_only_one_connection(make_pool, manager):
    pool = make_pool()
    assert len({borrow(pool) for _ in range(100)}) == len(manager.made) == 1


def test_the_most_recently_used_connection_is_lent_first(make_pool):
    pool = make_pool()
    with pool.connection() as returned_last, pool.connection():
        pass
    assert borrow(pool) is returned_last


def test_a_full_pool_times_out_and_says_why(make_pool, events):
    pool = make_pool(max_size=2)
    with pool.connection(), pool.connection():
        with pytest.raises(PoolTimeout, match=r"within 0\.01 s \(2 of 2 in use\)") as raised:
            borrow(pool, timeout=0.01)
        assert pool.state() == PoolState(size=2, idle=0, in_use=2, waiting=0)
    assert raised.value.last_error is None
    assert (events.timeouts, len(events.waits), len(events.holds)) == (1, 2, 2)


def test_waiters_are_served_in_order_and_nobody_barges_in(make_pool, threads):
    pool = make_pool(max_size=1)
    served = []

    def take(who):
        with pool.connection():
            served.append(who)

    with pool.connection():
        for place in range(6):
            threads.submit(take, place)
            wait_until(lambda place=place: pool.state().waiting == place + 1)
    take("latecomer")
    assert served == [*range(6), "latecomer"]


def test_a_connection_comes_back_when_the_block_raises(make_pool):
    pool = make_pool()
    with pytest.raises(KeyError), pool.connection() as conn:
        raise KeyError
    assert borrow(pool) is conn


def test_busy_threads_never_share_a_connection_or_exceed_the_size(make_pool, manager, threads):
    pool = make_pool(max_size=3, validate_after=0)
    users = {}

    def work(who):
        for turn in range(150):
            with pool.connection() as conn:
                assert users.setdefault(conn, who) == who
                time.sleep(0)
                assert not conn.closed
                del users[conn]
                conn.broken = turn % 11 == 0
            if turn % 37 == 0:
                pool.discard_all()

    list(threads.map(work, range(8)))
    assert manager.most_open <= 3
    pool.close()
    wait_until(lambda: not manager.open_connections())


def test_unused_connections_are_closed_down_to_min_idle(make_pool, manager, events):
    pool = make_pool(idle_timeout=0.05)
    with pool.connection() as returned_last, pool.connection(), pool.connection():
        pass
    wait_until(lambda: pool.state().size == 1)
    assert manager.open_connections() == [returned_last]
    assert events.closes == ["idle", "idle"]


def test_an_old_idle_connection_is_replaced(make_pool, manager, events):
    make_pool(max_lifetime=0.05)
    wait_until(lambda: len(manager.made) > 1 and manager.made[0].closed)
    wait_until(lambda: "expired" in events.closes)


def test_an_old_connection_is_not_taken_from_its_borrower(make_pool, events):
    pool = make_pool(max_lifetime=0.05, leak_threshold=0.1)
    with pool.connection() as conn:
        wait_until(lambda: events.leaks)
        assert not conn.closed
    assert borrow(pool) is not conn
    wait_until(lambda: conn.closed)


def test_a_leak_is_reported_once_with_where_it_was_taken(make_pool, events):
    pool = make_pool(leak_threshold=0.02)
    line = inspect.currentframe().f_lineno + 1
    with pool.connection():
        wait_until(lambda: events.leaks)
        with pool.connection():
            wait_until(lambda: len(events.leaks) > 1)
    (held_s, first), (_, second) = events.leaks
    assert held_s >= 0.02
    assert first.startswith(f"{__file__}:{line} in test_a_leak_is_reported")
    assert second.startswith(f"{__file__}:{line + 2} in ")


def test_a_block_dropped_by_the_garbage_collector_frees_its_slot(make_pool):
    pool = make_pool(max_size=1)

    def rows():
        with pool.connection() as conn:
            yield conn

    cycle = [rows()]
    cycle.append(cycle)
    half_read = next(cycle[0])
    # A collection can start at any allocation, those that the pool makes under its lock too.
    with pool._keeper.lock:
        del cycle
        gc.collect()
    assert borrow(pool) is not half_read


def test_raising_hooks_are_logged_and_change_nothing(make_pool, manager, events, caplog):
    hooks = {name for name in vars(Events) if name.startswith("on_")}
    for hook in hooks:

        def fail(*args, hook=hook):
            raise RuntimeError(hook)

        setattr(events, hook, fail)

    def logged():
        return {str(record.exc_info[1]) for record in caplog.records if record.exc_info}

    manager.connect_error = ConnectionRefusedError()
    pool = make_pool(max_size=1, leak_threshold=0.01)
    with pytest.raises(PoolTimeout):
        borrow(pool, fail_fast=True)
    manager.connect_error = None
    with pool.connection() as conn:
        wait_until(lambda: "on_leak" in logged())
        conn.broken = True
    borrow(pool)
    assert pool.state() == PoolState(size=1, idle=1, in_use=0, waiting=0)
    wait_until(lambda: logged() == hooks)


def test_closing_closes_idle_connections_now_and_lent_ones_on_return(make_pool, events):
    before = set(threading.enumerate())
    pool = make_pool()
    with pool.connection() as lent:
        idle = borrow(pool)
        pool.close()
        assert (idle.closed, lent.closed) == (True, False)
        with pytest.raises(PoolClosed):
            borrow(pool)
    wait_until(lambda: set(threading.enumerate()) <= before)
    assert lent.closed
    assert events.closes == ["closed", "closed"]


def test_closing_fails_waiters_and_closes_what_was_being_opened(make_pool, manager, threads):
    manager.connecting.shut()
    pool = make_pool()
    waiter = threads.submit(borrow, pool, timeout=600)
    wait_until(lambda: pool.state().waiting)
    pool.close()
    assert isinstance(waiter.exception(), PoolClosed)
    manager.connecting.open()
    wait_until(lambda: manager.made and manager.made[0].closed)


def test_a_checkout_cannot_be_entered_twice(make_pool):
    pool = make_pool()
    checkout = pool.connection()
    with checkout, pytest.raises(RuntimeError, match="only once"), checkout:
        pass
    assert pool.state().in_use == 0


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"max_size": 0}, "max_size must be a whole number, 1 or more"),
        ({"max_size": 2.5}, "max_size must be a whole number"),
        ({"min_idle": -1}, "min_idle must be a whole number, 0 or more"),
        ({"min_idle": 5}, r"min_idle \(5\) must not exceed max_size \(4\)"),
        ({"max_lifetime": 0}, "max_lifetime must be more than 0 seconds"),
        ({"idle_timeout": math.nan}, "idle_timeout must be more than 0 seconds"),
        ({"leak_threshold": "1m"}, "leak_threshold must be a number of seconds"),
        ({"connection_timeout": math.inf}, "connection_timeout must be at most"),
        ({"validate_after": -1}, "validate_after must be 0 or more seconds"),
        ({"min_backoff": 1}, "must not exceed max_backoff"),
    ],
)
def test_bad_settings_are_named(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        PoolConfig(**settings)


def test_a_bad_timeout_is_named(make_pool):
    with pytest.raises(ValueError, match="timeout must be 0 or more seconds"):
        make_pool().connection(timeout=-1)


def test_ages_can_be_unlimited(make_pool):
    pool = make_pool(max_lifetime=math.inf, idle_timeout=math.inf, leak_threshold=math.inf)
    assert borrow(pool) is borrow(pool)
