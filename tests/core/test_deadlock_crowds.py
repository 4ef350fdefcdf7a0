"""A search runs on the server's one event loop, so a crowd must not multiply its work."""

import asyncio
from types import SimpleNamespace

import pytest

from lockyard_server.core import deadlock, pool_admin
from lockyard_server.core.claim import READ, WRITE
from lockyard_server.core.pool_admin import PoolSpec
from lockyard_server.core.wait_graph import WaitGraph
from lockyard_server.engine.detector import Detector
from tests.core.world import World


@pytest.fixture
def work(monkeypatch):
    """One entry for each look at a wait: how many causes were found."""
    steps, walk = [], WaitGraph._walk

    def counted(*args):
        for wait, edges in walk(*args):
            steps.append(len(edges))
            yield wait, edges

    monkeypatch.setattr(WaitGraph, "_walk", counted)
    return steps


def nest(world, lease_id, key, modes, held):
    world.ask(lease_id, modes)
    world.step(deadlock.pin, key, lease_id, [held])


def search(world, key):
    world.step(deadlock.break_deadlocks, key)
    return {lease_id: failure for (_, lease_id), failure in world.txn.news.items() if failure}


def test_many_waits_for_several_locks_are_each_looked_at_a_few_times(work):
    world, crowd = World("la", "lb", "lz"), 100
    world.ask("other", {"lz": WRITE})
    world.ask("holder", {"la": WRITE})
    nest(world, "holder waits", "lz", {"lz": WRITE}, ("la", "holder"))
    for number in range(crowd):
        world.ask(f"both {number}", {"la": WRITE, "lb": WRITE})
    assert not search(world, "la")
    assert len(work) < 5 * crowd


def test_readers_who_all_wait_for_their_own_lock_are_told_after_one_search(work):
    world, crowd = World("la"), 100
    for number in range(crowd):
        world.ask(f"r{number}", {"la": READ})
    for number in range(crowd):
        nest(world, f"w{number}", "la", {"la": WRITE}, ("la", f"r{number}"))
    failures = search(world, "la")
    assert len(failures) == crowd
    assert failures["w57"].message == "deadlock: 'w57' waits for lock 'a', held by 'w57'"
    assert len(work) + sum(work) < 20 * crowd


def test_a_pool_whose_holders_all_want_more_has_one_victim(work):
    world, crowd = World("pslots"), 100
    world.step(pool_admin.configure, [PoolSpec("pslots", {"max_size": crowd})], dry_run=False)
    for number in range(crowd):
        world.ask(f"h{number}", "pslots")
    for number in range(crowd):
        nest(world, f"w{number}", "pslots", "pslots", ("pslots", f"h{number}"))
    assert list(search(world, "pslots")) == ["w99"]
    assert len(work) + sum(work) < 20 * crowd


def tangle(crowd):
    """Readers of each of two locks, who all want to write the other."""
    world, pairs = World("la", "lb"), [("la", "lb"), ("lb", "la")]
    for held, _ in pairs:
        for number in range(crowd):
            world.ask(f"{held} {number}", {held: READ})
    for number in range(crowd):
        for held, wanted in pairs:
            nest(
                world, f"{held} {number} waits", wanted, {wanted: WRITE}, (held, f"{held} {number}")
            )
    return world


def test_a_tangle_of_many_deadlocks_is_undone_over_several_searches(work):
    world = tangle(crowd := 40)
    ended = 0
    while failures := search(world, "la") or search(world, "lb"):
        ended += len(failures)
        assert len(work) + sum(work) < 3 * deadlock._WORK_PER_SEARCH
        work.clear()
    assert ended >= crowd
    assert not WaitGraph(world.txn, "la").stuck()


def test_the_next_search_waits_only_after_one_that_ended_nobody(monkeypatch):
    world, steps, delays = tangle(2), [], []
    loop = SimpleNamespace(call_later=lambda delay_s, *_: delays.append(delay_s))
    monkeypatch.setattr(asyncio, "get_running_loop", lambda: loop)
    detector = Detector(SimpleNamespace(submit=steps.append))
    detector._nested["la"] = {type("Wait", (), {"is_open": True})}
    ended = []
    for _ in range(4):
        detector._search(("la",))
        world.step(steps[-1].decide)
        steps[-1].finish(world.txn)
        ended.append(bool(world.txn.ended))
        search(world, "lb")
    assert ended[0]
    assert not ended[-1]
    assert [delay_s == 0 for delay_s in delays] == ended
