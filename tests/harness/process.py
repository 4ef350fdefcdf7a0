"""Child processes that cannot outlive the test run, however it ends."""

import os
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.harness.waiting import DEFAULT_TIMEOUT_S, wait_until

# Linux sends the parent-death signal when the *thread* that forked ends, so all children are
# forked by this one, which lives as long as the process.
_spawner = ThreadPoolExecutor(1, thread_name_prefix="spawner")


def spawn(command, **popen_options):
    """`subprocess.Popen`, except that the kernel kills the child when this process dies."""
    tied = ["setpriv", "--pdeathsig", "KILL", "--", *map(str, command)]
    return _spawner.submit(subprocess.Popen, tied, **popen_options).result()


class Daemon:
    """A restartable child with a scratch directory and a log. `with` starts and closes it."""

    def __init__(self):
        self._scratch = tempfile.TemporaryDirectory(prefix="lockyard-test-")
        self.directory = Path(self._scratch.name)
        self._log_path = self.directory / "output.log"
        self._log_path.touch()
        self.process = None
        self._final_log = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exc_info):
        self.close()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def log(self):
        """Everything written to stdout and stderr so far, restarts included."""
        if self._final_log is not None:
            return self._final_log
        return self._log_path.read_text(errors="replace")

    def wait(self, timeout=DEFAULT_TIMEOUT_S):
        """Wait for the process to end and return its exit status."""
        return self.process.wait(timeout)

    def terminate(self, wait=True):
        """Send SIGTERM; with `wait`, return the exit status."""
        self.process.terminate()
        return self.wait() if wait else None

    def kill(self):
        """Crash it with SIGKILL."""
        self.process.kill()
        self.wait()

    def freeze(self):
        """Send SIGSTOP and return once every thread has stopped."""
        self.process.send_signal(signal.SIGSTOP)
        stopped = os.WSTOPPED | os.WEXITED | os.WNOWAIT
        os.waitid(os.P_PID, self.process.pid, stopped)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        """Kill it and delete its files."""
        if self.running:
            self.kill()
        self._final_log = self.log()
        self._scratch.cleanup()

    def _launch(self, command, **popen_options):
        assert not self.running, "already running"
        with self._log_path.open("ab") as log:
            self.process = spawn(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **popen_options
            )

    def _wait_while_running(self, condition, timeout):
        try:
            wait_until(lambda: not self.running or condition(), timeout, interval=0.02)
            assert self.running, f"{type(self).__name__} exited with {self.process.returncode}"
        except AssertionError as error:
            error.add_note(self.log())
            raise
