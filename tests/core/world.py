"""The core with a clock in hand: every step is a batch that commits, and every caller stays."""

import copy
import pickle
from typing import NamedTuple

from lockyard_server.core import leases
from lockyard_server.core.claim import PLAIN, Mode
from lockyard_server.core.endings import expire
from lockyard_server.core.errors import Failure
from lockyard_server.core.grants import settle
from lockyard_server.core.keys import is_pool
from lockyard_server.core.leases import Ask
from lockyard_server.core.limits import SECOND_US
from lockyard_server.core.lock import Lock
from lockyard_server.core.pool import Pool
from lockyard_server.core.txn import Txn


class World:
    def __init__(self, *keys):
        self.queues = {key: Pool(key) if is_pool(key) else Lock(key) for key in keys}
        self.now_us = 1000 * SECOND_US
        self._callers = {}

    def step(self, rule, *args, **kwargs):
        """Returns the rule's result, or the Failure that it raised."""
        self.now_us += 1000
        self.txn = txn = Txn(
            self.queues,
            now_us=self.now_us,
            estimate_us=self.now_us,
            floor=0,
            paused_until_us=0,
            attending=lambda _, lease_id: self._callers.get(lease_id),
        )
        for queue in self.queues.values():
            queue.unsettled |= queue.wake_us <= self.now_us
            if queue.next_deadline_us <= self.now_us:
                expire(txn, queue)
        try:
            result = rule(txn, *args, **kwargs)
        except Failure as failure:
            result = failure
        settle(txn, self.queues.values())
        txn.committed(txn.next_number(), self.now_us)
        return result

    def fork(self):
        other = copy.copy(self)
        other.queues = pickle.loads(pickle.dumps(self.queues))
        return other

    def wait(self, seconds):
        self.now_us += int(seconds * SECOND_US)
        self.step(lambda _: None)

    def ask(self, lease_id, modes, detail=PLAIN, ttl_s=3600):
        """`modes` maps keys to modes, or is a pool's key."""
        modes = {modes: Mode.NONE} if isinstance(modes, str) else modes
        self._callers[lease_id] = _Caller(lease_id, tuple(modes))
        ask = Ask(
            lease_id, tuple(modes), tuple(modes.values()), lease_id, ttl_s * SECOND_US, detail
        )
        return self.step(leases.enter, ask, once=False)

    def release(self, key, lease_id, **report):
        return self.step(leases.release, key, lease_id, retried=False, **report)


class _Caller(NamedTuple):
    lease_id: str
    keys: tuple
    caller_renews: bool = True
