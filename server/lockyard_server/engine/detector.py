"""When to look for deadlocks. A wait that declares no leases never comes here."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from ..core import deadlock
from ..core.errors import Failure
from .ops import Op, Round

if TYPE_CHECKING:
    from .engine import Engine
    from .waits import Wait

# Most nested waits are over by then, and so cost no commit.
_PATIENCE_S = 0.05
_INTERVAL_S = 0.2


class _Step(Op):
    __slots__ = ("_rule", "_then")
    passive = loads = True
    answers = False

    def __init__(
        self, keys: tuple[str, ...], rule: Callable[[Round], None], then: Callable[[bool], None]
    ) -> None:
        super().__init__(keys)
        self._rule, self._then = rule, then

    def decide(self, txn: Round) -> None:
        self._rule(txn)

    def finish(self, txn: Round) -> None:
        self._then(True)

    def fail(self, failure: Failure) -> None:
        self._then(False)


class Detector:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        # By their first key. One search serves all who wait on a name.
        self._nested: dict[str, set[Wait]] = {}

    def follow(self, wait: "Wait") -> None:
        wait.set_timer("pin", _PATIENCE_S, partial(self._pin, wait))

    def _pin(self, wait: "Wait") -> None:
        key = wait.keys[0]

        def pinned(succeeded: bool) -> None:
            if not wait.is_open:
                return
            if not succeeded:
                self.follow(wait)
            elif key in self._nested:
                self._nested[key].add(wait)
            else:
                self._nested[key] = {wait}
                self._search((key,))

        keys = tuple(dict.fromkeys([key, *(held for held, _ in wait.holding)]))
        rule = partial(deadlock.pin, key=key, lease_id=wait.lease_id, holding=wait.holding)
        self._engine.submit(_Step(keys, rule, pinned))

    def _search(self, keys: tuple[str, ...]) -> None:
        """`keys` are the name waited on, then those that it led to last time."""
        key = keys[0]
        self._nested[key] = {wait for wait in self._nested[key] if wait.is_open}
        if not self._nested[key]:
            del self._nested[key]
            return

        found = False

        def search(txn: Round) -> None:
            nonlocal keys, found
            before = len(txn.ended)
            keys = tuple(dict.fromkeys([key, *deadlock.break_deadlocks(txn, key)]))
            found = len(txn.ended) > before

        def again(succeeded: bool) -> None:
            # One search ends only so many waits, and may have left some.
            delay_s = 0 if found and succeeded else _INTERVAL_S
            asyncio.get_running_loop().call_later(delay_s, self._search, keys)

        self._engine.submit(_Step(keys, search, again))
