"""The detector against a search that tries every order in which callers could go on."""

import random

import pytest

from lockyard_server.core import conversion, deadlock, pool_admin
from lockyard_server.core.claim import HELD, READ, WRITE, Detail, Selector
from lockyard_server.core.errors import Failure
from lockyard_server.core.pool_admin import PoolSpec, ResourceSpec
from lockyard_server.core.wait_graph import WaitGraph
from tests.core.world import World

LOCKS = ["la", "lb", "lc", "ld"]
X, Y = (("sort", "x"),), (("sort", "y"),)
SHELF = [ResourceSpec("x1", X), ResourceSpec("x2", X), ResourceSpec("y1", Y)]
WANTS = [(Selector(), 1), (Selector(), 2), (Selector(X), 1), (Selector(X), 2), (Selector(Y), 1)]


class Program:
    """Nests its requests, and releases everything once its latest is granted."""

    def __init__(self):
        self.claims = []  # (key, lease id), outermost first

    def waits(self, world):
        found = (world.queues[key].claims[lease_id] for key, lease_id in self.claims)
        return any(claim.state is not HELD or claim.detail.upgrade for claim in found)


def tangle(rng):
    """Programs that have each gone as far as a few random requests let them."""
    world, programs = (
        World(*LOCKS, "pslots", "pshelf"),
        [Program() for _ in range(rng.randint(2, 5))],
    )
    specs = [PoolSpec("pslots", {"max_size": 3}), PoolSpec("pshelf", {}, SHELF)]
    world.step(pool_admin.configure, specs, dry_run=False)
    for number in range(rng.randint(3, 12)):
        program, lease_id = rng.choice(programs), f"c{number}"
        if program.waits(world):
            continue
        holding, kind = list(program.claims), rng.random()
        if kind < 0.12 and holding:
            key, lease_id = rng.choice(holding)
            if key not in LOCKS or isinstance(
                world.step(conversion.convert, key, lease_id, WRITE, 0), Failure
            ):
                continue
        else:
            if kind < 0.7:
                keys = rng.sample(LOCKS, rng.choice([1, 1, 1, 2]))
                world.ask(lease_id, {key: rng.choice([READ, WRITE]) for key in keys})
            elif kind < 0.85:
                world.ask(lease_id, *(keys := ["pslots"]), Detail(count=rng.randint(1, 3)))
            else:
                selector, count = rng.choice(WANTS)
                world.ask(lease_id, *(keys := ["pshelf"]), Detail(count=count, selector=selector))
            key = keys[0]
            program.claims.append((key, lease_id))
        world.step(deadlock.pin, key, lease_id, holding)
    return world, programs


def can_all_finish(world, programs):
    """By the real rules of granting, trying every order."""
    if not programs:
        return True
    for program in programs:
        if not program.waits(world):
            after = world.fork()
            for key, lease_id in program.claims:
                after.release(key, lease_id)
            if can_all_finish(after, [other for other in programs if other is not program]):
                return True
    return False


def detect(world):
    """Ends one victim, as a server would. Returns its lease id, or None."""
    for key in world.queues:
        world.step(lambda _: None)
        for victim, _ in deadlock.victims(WaitGraph(world.txn, key)):
            world.step(deadlock.break_deadlocks, victim.key)
            return [lease_id for (_, lease_id), verdict in world.txn.news.items() if verdict]
    return []


@pytest.mark.parametrize("first_seed", range(0, 1200, 300))
def test_no_cycle_is_missed_and_none_is_false(first_seed):
    deadlocked = 0
    for seed in range(first_seed, first_seed + 300):
        world, programs = tangle(random.Random(seed))
        programs = [program for program in programs if program.claims]
        held = {(k, c.id) for k, q in world.queues.items() for c in q.held.values()}
        deadlocked += not can_all_finish(world, programs)
        while not can_all_finish(world, programs):
            victims = detect(world)
            assert victims, f"seed {seed}: a cycle was missed"
            for program in programs:
                program.claims = [
                    (key, lease_id)
                    for key, lease_id in program.claims
                    if lease_id not in victims or (key, lease_id) in held
                ]
        assert not detect(world), f"seed {seed}: a false alarm"
        assert all(world.queues[key].claims[lease_id].state is HELD for key, lease_id in held)
    assert 60 < deadlocked < 270


def test_one_victim_is_enough_when_two_cycles_share_it():
    world = World("la", "lb")
    world.ask("owner", {"la": WRITE})
    for reader in ("one", "two"):
        world.ask(reader, {"lb": READ})
    world.ask("owner waits", {"lb": WRITE})
    world.step(deadlock.pin, "lb", "owner waits", [("la", "owner")])
    for reader in ("one", "two"):
        world.ask(f"{reader} waits", {"la": READ})
        world.step(deadlock.pin, "la", f"{reader} waits", [("lb", reader)])
    assert detect(world) == ["owner waits"]
    assert detect(world) == []
