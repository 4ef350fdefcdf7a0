"""The suite's side of the driver protocol in docs/writing-a-client.md."""

import itertools
import json
import subprocess
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partialmethod
from pathlib import Path

from tests.harness.process import Daemon, spawn
from tests.harness.server import environment
from tests.harness.waiting import DEFAULT_TIMEOUT_S, wait_until

CLIENTS = Path(__file__).parents[2] / "clients"

# Enough for a runtime's first connection on a loaded machine.
_LONG_CONNECT_TIMEOUT_S = 20


class Failure(Exception):
    """The error with which a driver answered a command."""

    def __init__(self, error):
        super().__init__(f"{error['kind']}: {error['message']}")
        self.kind, self.message, self.holders = (
            error["kind"],
            error["message"],
            error.get("holders"),
        )


@contextmanager
def fails(*kinds):
    """The block must fail with one of these kinds. It gives a list that then holds the failure."""
    caught = []
    try:
        yield caught
    except Failure as failure:
        if failure.kind not in kinds:
            raise
        caught.append(failure)
    else:
        raise AssertionError(f"expected {' or '.join(kinds)}, but the call succeeded")


class Driver(Daemon):
    def __init__(self, language, env=None):
        super().__init__()
        self.language = language
        self._env = env
        self._ids = itertools.count(1)
        self._commands = {}
        self._writing = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)

    def start(self):
        with self._log_path.open("ab") as log:
            self.process = spawn(
                [CLIENTS / self.language / "conformance/run"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment(self._env),
                cwd=self.directory,
            )
        self._reader.start()
        return self

    def send(self, op, **fields):
        """Start a command. Durations are in seconds, and None leaves a field out."""
        with self._writing:
            command = Command(self, next(self._ids), op)
            self._commands[command.id] = command
            line = {"id": command.id, "op": op}
            for field, value in fields.items():
                if value is None:
                    continue
                if field in ("ttl", "timeout", "at_least", "connect_timeout"):
                    field, value = f"{field}_ms", round(value * 1000)
                line[field] = value.id if isinstance(value, Command | Client) else value
            self.process.stdin.write(json.dumps(line, ensure_ascii=False).encode() + b"\n")
            self.process.stdin.flush()
        return command

    def end_input(self):
        """Returns the exit status."""
        self.process.stdin.close()
        return self.wait()

    def close(self):
        super().close()
        self._reader.join(DEFAULT_TIMEOUT_S)

    def _read(self):
        with self.process.stdout as lines:
            for line in map(json.loads, lines):
                command = self._commands[line["id"]]
                if "event" in line:
                    command.events.append(line)
                else:
                    command.answer.set_result(line)
        for command in list(self._commands.values()):
            if not command.done():
                command.answer.set_exception(AssertionError("the driver ended without an answer"))


class Command:
    """A command under way or answered. One that took a lease stands for that lease."""

    def __init__(self, driver, number, op):
        self.driver, self.id, self.op = driver, number, op
        self.answer = Future()
        self.events = []

    def __repr__(self):
        return f"<{self.op} {self.id} of {self.driver.language}>"

    def done(self):
        return self.answer.done()

    def result(self):
        try:
            answer = self.answer.result(DEFAULT_TIMEOUT_S)
        except TimeoutError:
            raise AssertionError(f"{self} got no answer") from None
        if "error" in answer:
            raise Failure(answer["error"])
        return answer["ok"]

    def succeeds(self):
        return "ok" in self.answer.result(DEFAULT_TIMEOUT_S)

    def cancel(self):
        """Only sends it, so that it can follow its command at once."""
        self.driver.send("cancel", command=self)

    def event(self, index):
        wait_until(lambda: len(self.events) > index)
        return self.events[index]

    @property
    def token(self):
        return self.result()["token"]

    def start(self, op, **fields):
        self.result()
        return self.driver.send(op, lease=self, **fields)

    def _call(self, op, **fields):
        return self.start(op, **fields).result()

    release = partialmethod(_call, "release")
    upgrade = partialmethod(_call, "upgrade")
    downgrade = partialmethod(_call, "downgrade")
    status = partialmethod(_call, "status")

    def lost(self):
        return self.status()["lost"] or bool(self.events)

    def await_loss(self):
        """Returns the Unix time of the signal."""
        return self.event(0)["at_ms"] / 1000


class Client:
    def __init__(self, driver, connect_timeout=_LONG_CONNECT_TIMEOUT_S, **settings):
        self.driver = driver
        connect = driver.send("connect", connect_timeout=connect_timeout, **settings)
        connect.result()
        self.id = connect.id

    def start(self, op, **fields):
        return self.driver.send(op, client=self, **fields)

    def take(self, op, **fields):
        lease = self.start(op, **fields)
        lease.result()
        return lease

    def lock(self, name, **fields):
        return self.take("lock", name=name, **fields)

    def checkout(self, pool, **fields):
        return self.take("checkout", pool=pool, **fields)

    def leader(self, name):
        return self.start("leader", name=name).result()["leader"]

    def close(self):
        self.start("close").result()
