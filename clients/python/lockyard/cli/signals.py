"""What signals mean: while waiting they withdraw, and while a command runs they are for it."""

import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator

from lockyard.cli.exits import Interrupted
from lockyard.cli.watchdog import FORWARDED, not_ignored

# A service manager signals the processes of a unit one after another.
_SPREAD_S = 0.05
_WITNESS_WAIT_S = 1.0
_WITNESS_SCRIPT = "".join(f"trap 'exit {n:d}' {n:d}; " for n in FORWARDED) + "read x; exit 0"


def on_signals(handler: Callable[[int], None]) -> None:
    for number in not_ignored(FORWARDED):
        signal.signal(number, lambda received, _: handler(received))


def interrupt_on_signals() -> None:
    """Make SIGTERM and its like unwind as Ctrl-C does, which withdraws a wait."""

    def interrupt(number: int) -> None:
        raise Interrupted(number)

    on_signals(interrupt)


class Relay:
    """Collects signals for a command that shares our process group.

    Ctrl-C, or a kill of the group, reaches the command without us, and many programs take a second
    copy as an order to skip their clean-up. A signal does not say where else it went, so an idle
    shell waits in the group as a witness: it exits with the number of what the group was sent.
    """

    def __init__(self) -> None:
        self._received: deque[int] = deque()
        self._witness = _start_witness()
        on_signals(self._received.append)

    def take(self) -> Iterator[tuple[int, bool]]:
        """Each signal received since the last call, and whether the whole group got it."""
        if self._received:
            time.sleep(_SPREAD_S)
            numbers = [self._received.popleft() for _ in range(len(self._received))]
            witness, self._witness = self._witness, _start_witness()
            witnessed = _dismiss(witness)
            # timeout(1) signals its child and then the group, and means one signal by it.
            for number in dict.fromkeys(numbers):
                yield number, number == witnessed

    def close(self) -> None:
        with self._witness:
            self._witness.kill()


def _dismiss(witness: subprocess.Popen[bytes]) -> int:
    """End its input, and return the signal that it had got by then, or 0."""
    with witness:
        try:
            witness.communicate(timeout=_WITNESS_WAIT_S)
        except subprocess.TimeoutExpired:
            witness.kill()
    # Negative if the signal came before the shell had set its traps.
    return abs(witness.returncode)


def _start_witness() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _WITNESS_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
    )
