"""How long one frozen server holds up another: `python -m tests.faults.freezes`.

Three servers contend for one slot pool, so a freeze often comes while the pool's row is locked.
"""

import random
import time
from contextlib import ExitStack, closing

from tests.faults.fleet import Fleet
from tests.faults.layout import SLOTS
from tests.harness.database import Database
from tests.harness.rpc import Rpc
from tests.harness.server import Server

FREEZES = 30
LIMIT_S = 5


def main():
    rng, delays = random.Random(0), []
    with ExitStack() as cleanup:
        url = cleanup.enter_context(Database()).create_schema()
        servers = [cleanup.enter_context(Server(url)) for _ in range(3)]
        fleet = Fleet(cleanup, [server.address for server in servers], kinds="slots", ttl=60)
        rpcs = [cleanup.enter_context(closing(Rpc(server.address))) for server in servers]
        rpcs[0].configure(SLOTS, max_size=1000)
        for _ in range(FREEZES):
            # New clients, since the old ones have moved away from the server that was frozen.
            for worker in fleet.workers:
                worker.terminate()
                worker.start()
            fleet.wait_for_progress()
            frozen, other = rng.sample(range(3), 2)
            servers[frozen].freeze()
            started = time.monotonic()
            rpcs[other].give_back(SLOTS, rpcs[other].checkout(SLOTS))
            delays.append(time.monotonic() - started)
            servers[frozen].thaw()
    locked = sum(delay > 1 for delay in delays)
    print(f"{FREEZES} freezes, {locked} with the row locked: longest delay {max(delays):.2f} s")
    assert locked, "no freeze came in the middle of a commit"
    assert max(delays) <= LIMIT_S


if __name__ == "__main__":
    main()
