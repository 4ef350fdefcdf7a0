"""Wait on a condition instead of sleeping for a guessed time."""

import asyncio
import inspect
import time

# Only a failing test ever sits this out, so it can be generous to a loaded machine.
DEFAULT_TIMEOUT_S = 30
POLL_INTERVAL_S = 0.01
# For a lease that a test sits out but must not lose: a renewal of it can be two seconds late.
STEADY_TTL_S = 4


def wait_until(condition, timeout=DEFAULT_TIMEOUT_S, interval=POLL_INTERVAL_S):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        _give_up_after(deadline, condition, result)
        time.sleep(interval)
    return result


async def wait_until_async(condition, timeout=DEFAULT_TIMEOUT_S, interval=POLL_INTERVAL_S):
    """Like `wait_until`, leaving the loop free; `condition` may return an awaitable."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        _give_up_after(deadline, condition, result)
        await asyncio.sleep(interval)


def _give_up_after(deadline, condition, result):
    __tracebackhide__ = True
    if time.monotonic() > deadline:
        raise AssertionError(f"timed out waiting for {condition!r}; it last gave {result!r}")
