"""Real servers and a real database, with a proxy on every link, and the harm done to them."""

import time
from contextlib import closing, contextmanager, suppress

import pymysql

from tests.faults.fleet import Fleet
from tests.harness.database import Database
from tests.harness.proxy import Proxy
from tests.harness.server import Server

TTL_S = 2


class Nemesis:
    def __init__(self, cleanup, rng, **fleet):
        self._rng = rng
        self.database = cleanup.enter_context(Database())
        url = self.database.create_schema()
        self._schema = url.rpartition("/")[2]
        self._links, self.servers, addresses = [], [], []
        for _ in range(3):
            back = cleanup.enter_context(Proxy(self.database.address))
            server = Server(back.reroute(url), "--idle-name-time", "1s")
            self.servers.append(cleanup.enter_context(closing(server)).start())
            front = cleanup.enter_context(Proxy(server.address))
            self._links += [back, front]
            addresses.append(front.address)
        self.fleet = Fleet(cleanup, addresses, ttl=TTL_S, **fleet)
        self.faults = {
            "kill server": lambda: self._kill(rng.choice(self.servers)),
            "kill client": lambda: self._kill(rng.choice(self.fleet.workers)),
            "kill database": lambda: self._kill(self.database),
            "freeze server": lambda: self._freeze(rng.choice(self.servers)),
            "freeze client": lambda: self._freeze(rng.choice(self.fleet.workers)),
            "freeze database": lambda: self._freeze(self.database),
            "cut connections": self._cut,
            "black hole": self._black_hole,
            "kill database connections": self._kill_connections,
            "read-only database": self._read_only,
            "rolling restart": self._rolling_restart,
        }

    def strike(self, kind):
        """Some faults are brief, and some outlast a lease."""
        with self.faults[kind]():
            time.sleep(self._rng.choice([0.05, 0.3, 1.2 * TTL_S]))

    @contextmanager
    def _kill(self, process):
        process.kill()
        yield
        process.start()

    @contextmanager
    def _freeze(self, process):
        process.freeze()
        yield
        process.thaw()

    @contextmanager
    def _cut(self):
        link = self._rng.choice(self._links)
        link.refuse()
        link.cut()
        yield
        link.heal()

    @contextmanager
    def _black_hole(self):
        link = self._rng.choice(self._links)
        link.blackhole(*self._rng.choice([(True, True), (True, False), (False, True)]))
        yield
        link.heal(drop_held=self._rng.random() < 0.5)

    @contextmanager
    def _kill_connections(self):
        find = "SELECT id FROM information_schema.processlist WHERE db = %s"
        for (connection,) in self.database.admin(find, [self._schema]):
            # It may have closed by itself meanwhile.
            with suppress(pymysql.OperationalError):
                self.database.admin(f"KILL {connection}")
        yield

    @contextmanager
    def _read_only(self):
        self.database.admin("SET GLOBAL read_only = 1")
        yield
        self.database.admin("SET GLOBAL read_only = 0")

    @contextmanager
    def _rolling_restart(self):
        for server in self.servers:
            assert server.terminate() == 0, server.log()
            server.start()
        yield
