"""What a watcher who comes late is told."""

import asyncio

from lockyard_server.core import leases
from lockyard_server.core.claim import WRITE
from lockyard_server.engine.feeds import Feed
from tests.core.world import World


def test_a_snapshot_does_not_show_a_renewed_lease_as_over():
    world, feed = World("la"), Feed()
    world.ask("holder", {"la": WRITE}, ttl_s=3)
    feed.observe(world.queues["la"])
    feed.open()
    cursor = asyncio.run(feed.after("")).cursor
    for _ in range(4):
        world.wait(1)
        world.step(leases.renew, "la", "holder")
        feed.observe(world.queues["la"])
    snapshot = asyncio.run(feed.after(""))
    assert snapshot.events[0].holders[0].deadline_us > world.now_us
    assert snapshot.cursor == cursor
