"""A lease on several locks can end on one name while a new epoch prolongs it on the others."""

from lockyard_server.core.claim import WRITE, Outcome
from lockyard_server.core.endings import end
from lockyard_server.core.errors import Reason
from tests.core.world import World


def test_a_retry_that_finds_only_the_later_parts_learns_of_the_loss():
    world, modes = World("la", "lb"), {"la": WRITE, "lb": WRITE}
    first_part = world.ask("both", modes)
    world.step(end, world.queues["la"], first_part, Outcome.EXPIRED)
    assert world.ask("both", modes).reason is Reason.LEASE_LOST
