"""States of a lock that tests wait for, as the client `viewer` sees them."""

from tests.harness.waiting import wait_until


def holders(viewer, name):
    return [holder.owner for holder in viewer.get(name).holders]


def waiters(viewer, name):
    return [waiter.owner for waiter in viewer.get(name).waiters]


def is_free(viewer, name):
    lock = viewer.get(name)
    return lock.holder_count == lock.waiter_count == 0


def wait_for_queue(viewer, name, length):
    wait_until(lambda: viewer.get(name).waiter_count == length)


def wait_for_grant(viewer, name):
    """The first grant of `name`, also if it has expired before anybody could look."""
    wait_until(lambda: holders(viewer, name) or list(viewer.history(name)))


def wait_out(viewer, name, seconds):
    """Let `seconds` pass on the database's clock."""
    began = viewer.get(name).now
    wait_until(lambda: (viewer.get(name).now - began).total_seconds() > seconds, interval=0.05)
