"""Backoff, jitter and bounds, on the ledger alone with a made-up clock."""

from itertools import pairwise

from lockyard_server.connpool import PoolConfig
from lockyard_server.connpool._ledger import MAX_STUCK_JOBS, Borrower, Ledger


def start(waiters=0, **settings):
    jobs = []
    ledger = Ledger(PoolConfig(**settings), jobs.append)
    for _ in range(waiters):
        waiter = Borrower()
        waiter.fail_fast, waiter.wake = False, lambda: True
        ledger.enqueue(waiter, 0)
    ledger.sweep(0)
    return ledger, jobs


def test_an_outage_sees_one_attempt_at_a_time_with_a_capped_and_jittered_backoff():
    ledger, jobs = start(waiters=100, max_size=50)
    now, attempts = 0, []
    for _ in range(40):
        (job,) = jobs
        jobs.clear()
        attempts.append(now)
        ledger.connect_failed(job, ConnectionRefusedError(), now)
        assert not jobs
        now = ledger.next_sweep_at(now)
        ledger.sweep(now)
    pauses = [later - earlier for earlier, later in pairwise(attempts)]
    assert 0.025 <= pauses[0] <= 0.05
    assert all(0.25 <= pause <= 0.5 for pause in pauses[4:])
    assert max(pauses[4:]) - min(pauses[4:]) > 0.05


def test_connections_opened_together_expire_apart_and_never_late():
    ledger, jobs = start(max_size=50, min_idle=50, max_lifetime=1000)
    for number in range(50):
        ledger.connected(jobs.pop(), number, 0)
    left = []
    for now in 899, 950, 1000:
        ledger.sweep(now)
        left.append(ledger.state().idle)
    assert left[0] == 50 > left[1] > 0 == left[2]


def test_connects_that_never_return_do_not_pile_up_for_ever():
    ledger, jobs = start()
    for now in range(0, 100 * MAX_STUCK_JOBS, 10):
        ledger.sweep(now)
    assert len(jobs) == MAX_STUCK_JOBS
    assert not ledger.connect_failed(jobs[0], ConnectionResetError(), now)
    assert len(jobs) == MAX_STUCK_JOBS + 1
