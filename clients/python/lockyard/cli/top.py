"""`lockyard top`: the longest queues and the oldest holders, locks and pools together."""

import heapq
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

import click
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

import lockyard
from lockyard.cli import options
from lockyard.cli.listing import cell, claim_text, echo, echo_json, echo_table, span
from lockyard.cli.signals import interrupt_on_signals
from lockyard.cli.text import owners

_MAX_SCANNED = 20_000
_MAX_LIVE_ROWS = 200
_MIN_INTERVAL_S = 0.1
_REDRAWS_PER_S = 4
_MIN_COLUMN_CELLS = 4
_GAP = "  "


@dataclass(frozen=True)
class _Queue:
    kind: str
    name: str
    waiters: int
    longest_wait: float
    holders: str


@dataclass(frozen=True)
class _Holder:
    kind: str
    name: str
    held_for: float
    claim: str
    owner: str


@dataclass(frozen=True)
class _View:
    summary: str
    queues: list[_Queue]
    holders: list[_Holder]

    def tables(self) -> list[tuple[str, list[str], list[list[str]]]]:
        queues = [
            [q.kind, q.name, str(q.waiters), span(q.longest_wait), q.holders] for q in self.queues
        ]
        holders = [[h.kind, h.name, span(h.held_for), h.claim, h.owner] for h in self.holders]
        return [
            ("Longest queues", ["KIND", "NAME", "QUEUE", "WAITED", "HOLDERS"], queues),
            ("Oldest holders", ["KIND", "NAME", "HELD", "CLAIM", "OWNER"], holders),
        ]

    def __rich_console__(self, console: Console, _: ConsoleOptions) -> RenderResult:
        # The summary, and a blank line, a title and headings for each table.
        room = max(2, console.height - 7)
        for_queues = min(len(self.queues), max(room // 2, room - len(self.holders)))
        lines = [(cell(self.summary), "")]
        for (title, headings, rows), limit in zip(
            self.tables(), (for_queues, room - for_queues), strict=True
        ):
            heading, *body = _fit([headings, *rows[:limit]], console.width)
            lines += [("", ""), (title, "bold"), (heading, "reverse")]
            lines += [(line, "") for line in body]
        shown = [Text(line, style=style) for line, style in lines[: console.height]]
        yield Text("\n", no_wrap=True, overflow="ellipsis", end="").join(shown)


def _fit(rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """Aligned lines, with the widest columns cut until they fit."""
    texts = [[cell(value) for value in row] for row in rows]
    widths = [min(width, max(map(cell_len, column))) for column in zip(*texts, strict=True)]
    while sum(widths) + len(_GAP) * (len(widths) - 1) > width and max(widths) > _MIN_COLUMN_CELLS:
        widths[widths.index(max(widths))] -= 1
    return [_GAP.join(map(_cut, row, widths)) for row in texts]


def _cut(value: str, width: int) -> str:
    text = Text(value)
    text.truncate(width, overflow="ellipsis", pad=True)
    return text.plain


@click.command()
@click.argument("prefix", default="")
@click.option(
    "--interval", type=options.duration, default=2.0, help="Time between looks. [default: 2s]"
)
@click.option("--once", is_flag=True, help="Print once, as it does when stdout is not a terminal.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    metavar="N",
    help="Rows in each table when printing once.",
)
@options.server
@options.as_json
def top(
    prefix: str, interval: float, once: bool, limit: int, server: str | None, as_json: bool
) -> None:
    """Show the longest queues and oldest holders, live.

    Press q to leave.
    """
    if interval < _MIN_INTERVAL_S:
        raise click.UsageError(f"--interval must be at least {span(_MIN_INTERVAL_S)}")
    console = Console()
    with lockyard.Client(server) as client:
        if as_json:
            view = _look(client, prefix, limit)
            echo_json({"summary": view.summary, "queues": view.queues, "holders": view.holders})
        elif once or not sys.stdout.isatty() or console.is_dumb_terminal:
            view = _look(client, prefix, limit)
            echo(view.summary)
            for title, headings, rows in view.tables():
                echo()
                echo(title)
                echo_table(headings, rows)
        else:
            _show_live(console, client, prefix, interval)


def _look(client: lockyard.Client, prefix: str, limit: int) -> _View:
    locks = list(islice(client.list(prefix), _MAX_SCANNED))
    pools = list(islice(client.pools(prefix), _MAX_SCANNED))
    states: list[lockyard.LockInfo | lockyard.PoolInfo] = [*locks, *pools]
    # Each page has a time of its own, and ages rank rightly only if they are all taken at one.
    now = max((state.now for state in states if state.now), default=None)
    queues, holders = [], []
    for state in states:
        kind = "pool" if isinstance(state, lockyard.PoolInfo) else "lock"
        if state.waiters:
            waited = _age(state.waiters[0].queue_time, now)
            queues.append(_Queue(kind, state.name, state.waiter_count, waited, owners(state)))
        for claim in state.holders:
            held = _age(claim.grant_time, now)
            holders.append(_Holder(kind, state.name, held, claim_text(claim), claim.owner))
    summary = (
        f"locks: {len(locks)}  pools: {len(pools)}  "
        f"holders: {sum(state.holder_count for state in states)}  "
        f"waiters: {sum(state.waiter_count for state in states)}"
    )
    if _MAX_SCANNED in (len(locks), len(pools)):
        summary = f"only the first {_MAX_SCANNED} names; give a prefix  {summary}"
    return _View(
        summary,
        heapq.nlargest(limit, queues, key=lambda queue: (queue.waiters, queue.longest_wait)),
        heapq.nlargest(limit, holders, key=lambda holder: holder.held_for),
    )


def _age(since: datetime | None, now: datetime | None) -> float:
    return (now - since).total_seconds() if since and now else 0.0


def _show_live(console: Console, client: lockyard.Client, prefix: str, interval: float) -> None:
    interrupt_on_signals()
    view = _look(client, prefix, _MAX_LIVE_ROWS)
    live = Live(view, console=console, screen=True, refresh_per_second=_REDRAWS_PER_S)
    with _single_keys() as keyboards, live:
        while not _asked_to_quit(keyboards, interval):
            try:
                view = _look(client, prefix, _MAX_LIVE_ROWS)
            except lockyard.Unavailable as error:
                view = replace(view, summary=f"OUT OF DATE: {error}")
            live.update(view, refresh=True)


@contextmanager
def _single_keys() -> Iterator[list[int]]:
    """Stdin, if it is a terminal, set to deliver each key at once and not to echo it."""
    if not os.isatty(0):
        yield []
        return
    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        yield [0]
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _asked_to_quit(keyboards: list[int], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while select.select(keyboards, [], [], max(0, deadline - time.monotonic()))[0]:
        keys = os.read(0, 1024)
        if not keys or b"q" in keys.lower():
            return True
    return False
