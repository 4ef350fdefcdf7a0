"""Handing a name to its next waiters."""

from collections.abc import Iterable, Sequence

from .claim import HELD, WAITING, WRITE, Claim, Outcome
from .endings import end
from .lifecycle import Event, advance
from .limits import NEVER_US
from .lock import Lock
from .pool import Pool
from .pool_config import Kind
from .queue import Queue
from .resource import Resource
from .tending import jobs_to_grant, retire_due
from .txn import Caller, Txn

Part = tuple[Queue, Claim]


def settle(txn: Txn, queues: Iterable[Queue]) -> None:
    """Grant whatever can be granted to the callers who wait on this server."""
    # A grant lets nobody else in, so a request for several locks needs only one try.
    tried: set[Caller] = set()
    for queue in queues:
        if not queue.unsettled:
            continue
        queue.wake_us = txn.paused_until_us or NEVER_US
        if txn.paused_until_us:
            pass
        elif isinstance(queue, Lock):
            _settle_lock(txn, queue, tried)
        elif isinstance(queue, Pool) and queue.stored_config:
            _settle_pool(txn, queue)
        queue.unsettled = False


def _settle_lock(txn: Txn, lock: Lock, tried: set[Caller]) -> None:
    if claim := lock.upgrader:
        caller = txn.caller_of(lock.key, claim)
        if caller and lock.is_alone(claim):
            lock.drop(claim)
            claim.mode, claim.token = WRITE, txn.next_number()
            claim.amend(upgrade=0)
            _hold(txn, lock, claim, caller)
        return
    if not lock.waiting:
        return
    for claim, _ in list(lock.offers()):
        caller = txn.caller_of(lock.key, claim)
        if caller is None:
            continue
        if len(caller.keys) == 1:
            _grant(txn, [(lock, claim)], caller)
        elif caller not in tried:
            tried.add(caller)
            _try_all(txn, claim.id, caller)


def _try_all(txn: Txn, lease_id: str, caller: Caller) -> None:
    parts = []
    for key in caller.keys:
        if queue := txn.queues.get(key):
            part = queue.claims.get(lease_id)
            if part is None or part.state is not WAITING or not queue.admits(part):
                return
            parts.append((queue, part))
    if len(parts) == len(caller.keys):
        _grant(txn, parts, caller)
    else:
        txn.second_looks.add((caller.keys[0], lease_id))


def _settle_pool(txn: Txn, pool: Pool) -> None:
    retire_due(txn, pool)
    if pool.reshaped:
        pool.reshaped = False
        _refuse_hopeless(txn, pool)
    for claim, picks in list(pool.offers()):
        if caller := txn.caller_of(pool.key, claim):
            for pick in picks:
                advance(txn, pool, pick, Event.LEND)
            _grant(txn, [(pool, claim)], caller, picks)
    if pool.config.kind is Kind.RESOURCES:
        for tender, job, resource in jobs_to_grant(txn, pool):
            caller = txn.caller_of(pool.key, tender)
            assert caller
            tender.amend(job=job)
            _grant(txn, [(pool, tender)], caller, [resource])


def _refuse_hopeless(txn: Txn, pool: Pool) -> None:
    wants = {(claim.detail.selector, claim.detail.count) for claim in pool.waiting.values()}
    failures = {want: failure for want in wants if (failure := pool.hopeless(*want))}
    for claim in list(pool.waiting.values()) if failures else ():
        if failure := failures.get((claim.detail.selector, claim.detail.count)):
            end(txn, pool, claim, Outcome.REFUSED, reason=failure.message, tombstone=failure)


def _grant(txn: Txn, parts: list[Part], caller: Caller, picks: Sequence[Resource] = ()) -> None:
    token = txn.next_number()
    for queue, claim in parts:
        queue.drop(claim)
        claim.state, claim.token, claim.granted_us = HELD, token, txn.estimate_us
        txn.granted.append(claim)
        if picks:
            claim.amend(resources=tuple(pick.name for pick in picks))
            for pick in picks:
                pick.owner = claim.owner
        _hold(txn, queue, claim, caller)


def _hold(txn: Txn, queue: Queue, claim: Claim, caller: Caller) -> None:
    queue.put(claim)
    txn.holders_changed.add(queue.key)
    txn.news.setdefault((queue.key, claim.id), None)
    if caller.caller_renews:
        # It may be frozen, and then gets no extra time.
        txn.rely_on(claim)
        txn.write(queue, claim)
    else:
        txn.stamp(queue, claim)
