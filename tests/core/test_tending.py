"""What tenders are asked to do in a pool that is full or far behind."""

import pytest

from lockyard_server.core import pool_admin
from lockyard_server.core.claim import HELD, Detail, Job, Selector
from lockyard_server.core.lifecycle import Event
from lockyard_server.core.pool_admin import PoolSpec, ResourceSpec
from lockyard_server.core.resource import Resource
from tests.core.world import World

KEY = "ppool"
OLD, NEW = (("v", "1"),), (("v", "2"),)
MAKER = Detail(jobs=(Job.CREATE, Job.DESTROY))


def work(world, event=Event.GOOD):
    """A tender comes, and does one job if there is any."""
    tender = world.ask(f"tender {world.now_us}", KEY, MAKER)
    world.release(KEY, tender.id, event=event)
    return tender.detail.job


@pytest.mark.parametrize("stays", ["quarantined", "leased"])
def test_a_resource_that_cannot_leave_does_not_stop_others_being_replaced(stays):
    world = World(KEY)
    settings = {
        "max_size": 2,
        "min_idle": 2,
        "makes": (OLD, NEW),
        "max_failures": 1,
        "create_interval_us": 0,
    }
    world.step(pool_admin.configure, [PoolSpec(KEY, settings)], dry_run=False)
    assert [work(world), work(world)] == [Job.CREATE, Job.CREATE]
    wants_new = Detail(selector=Selector(NEW))
    (name,) = world.ask("first", KEY, wants_new).detail.resources
    world.step(pool_admin.update_resource, KEY, name, Event.REMOVE)
    if stays == "quarantined":
        world.release(KEY, "first")
        assert work(world, Event.BROKEN) == Job.DESTROY

    waiter = world.ask("second", KEY, wants_new)
    assert [work(world), work(world)] == [Job.DESTROY, Job.CREATE]
    assert waiter.state is HELD


def test_matching_waiters_with_dirty_resources_looks_at_each_resource_once(monkeypatch):
    world, size = World(KEY), 50
    resources = [ResourceSpec(str(number)) for number in range(size)]
    spec = PoolSpec(KEY, {"cleaning": True, "max_size": 2 * size}, resources)
    world.step(pool_admin.configure, [spec], dry_run=False)
    world.ask("all", KEY, Detail(count=size))
    world.release(KEY, "all", event=Event.DIRTY)
    for number in range(size):
        world.ask(f"waiter {number}", KEY)

    seen, matches = [], Resource.matches
    monkeypatch.setattr(Resource, "matches", lambda r, want: seen.append(r) or matches(r, want))
    assert not world.ask("tender", KEY, MAKER).detail.job
    assert len(seen) == size
