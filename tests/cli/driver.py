"""The installed `lockyard` program, run as a user would run it."""

import json
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.harness.process import spawn
from tests.harness.server import LOCKYARD, environment
from tests.harness.waiting import DEFAULT_TIMEOUT_S, wait_until

UNTIL_FINISH = "until [ -e finish ]; do sleep 0.02; done"
# Says that it runs, then ends when the test creates the file `finish`.
HOLD = f"touch started; {UNTIL_FINISH}"


class Started:
    """A `lockyard` process in a session of its own, whose output can be read while it runs."""

    def __init__(self, directory, arguments, env, input):
        self._files = tempfile.TemporaryDirectory(prefix="lockyard-output-")
        self._paths = {name: Path(self._files.name, name) for name in ("in", "out", "err")}
        self._paths["in"].write_bytes(input)
        with (
            self._paths["in"].open("rb") as stdin,
            self._paths["out"].open("ab") as stdout,
            self._paths["err"].open("ab") as stderr,
        ):
            self.process = spawn(
                # Whatever started the tests may have had Ctrl-C ignored, as a background job does.
                ["env", "--default-signal", *arguments],
                cwd=directory,
                env=env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def stdout(self):
        return self._paths["out"].read_text()

    @property
    def stderr(self):
        return self._paths["err"].read_text()

    @property
    def status(self):
        """Waits for it to end."""
        return self.process.wait(DEFAULT_TIMEOUT_S)

    def signal(self, number):
        self.process.send_signal(number)

    def signal_group(self, number):
        os.killpg(self.pid, number)

    def says(self, text):
        wait_until(lambda: text in self.stderr)

    def close(self):
        if self.process.poll() is None:
            self.signal_group(signal.SIGKILL)
            self.process.wait()
        self._files.cleanup()


class Cli:
    def __init__(self, address, directory, cleanup):
        self.directory = directory
        self.env = environment({"LOCKYARD_SERVER": address})
        self.env["PATH"] = f"{Path(LOCKYARD).parent}:{self.env['PATH']}"
        self._cleanup = cleanup

    def start(self, *arguments, program=LOCKYARD, env=None, input=b""):
        started = Started(self.directory, [program, *arguments], self.env | (env or {}), input)
        self._cleanup.callback(started.close)
        return started

    def ok(self, *arguments, **options):
        """Run to success, and return stdout."""
        done = self.start(*arguments, **options)
        assert done.status == 0, done.stderr
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json"))

    def fails(self, status, *arguments, **options):
        """Run to the failure, and return its one line."""
        done = self.start(*arguments, **options)
        assert done.status == status, done.stderr
        [line] = done.stderr.splitlines()
        assert line.startswith("lockyard: ")
        return line

    def hold(self, *arguments, script=HOLD):
        """Start a `run`, and return once its script has created the file `started`."""
        started = self.start(*arguments, "--", "sh", "-c", script)
        marker = self.directory / "started"
        wait_until(lambda: marker.exists() or started.process.poll() is not None)
        assert marker.exists(), started.stderr
        marker.unlink()
        return started

    def finish(self):
        (self.directory / "finish").touch()

    def lines(self, filename):
        path = self.directory / filename
        return path.read_text().splitlines() if path.exists() else []


def alive(pids):
    """Those that can still run."""
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                found.append(pid)
    return found


def kill_all(pids):
    for pid in alive(pids):
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
