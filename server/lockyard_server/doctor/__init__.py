"""`lockyard doctor`: what is wrong with a database or a server, and what to change."""

from collections.abc import Callable
from typing import Any

import click

from lockyard.cli.text import escape

from ..command import F, database_flags, locate_database
from ..connpool import PoolConfig
from .findings import Finding, Level

_DEFAULT_SERVER = "127.0.0.1:7420"


def _as_for_serve(name: str, least: int, default: int) -> Callable[[F], F]:
    return click.option(
        f"--{name}",
        envvar="LOCKYARD_" + name.upper().replace("-", "_"),
        type=click.IntRange(least),
        default=default,
        show_default=True,
        show_envvar=True,
        help="As the servers have it.",
    )


@click.command()
@database_flags
@_as_for_serve("db-pool-max-size", 1, PoolConfig.max_size)
@_as_for_serve("db-pool-min-idle", 0, PoolConfig.min_idle)
@click.option(
    "--servers",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    metavar="N",
    help="How many servers will share the database at the most, during a rollout too.",
)
@click.option(
    "--server",
    metavar="ADDR",
    envvar="LOCKYARD_SERVER",
    show_envvar=True,
    help=f"A server to check; several with commas. Without this and --db: {_DEFAULT_SERVER}.",
)
@click.option(
    "--prefix",
    default="lockyard-doctor/",
    show_default=True,
    help="Of the lock that is taken to check a server. The API key must be able to use it.",
)
def doctor(servers: int, server: str | None, prefix: str, **flags: Any) -> None:
    """Check a database and servers, and say what to change.

    Exits with 1 if a check fails. It creates no tables, and is safe beside servers in use.
    """
    from .database import Fleet, check_database
    from .servers import check_servers

    levels = set()

    def show(finding: Finding) -> None:
        levels.add(finding.level)
        click.echo(escape(f"{finding.level:<5} {finding.subject:<12} {finding.text}"))

    location = locate_database(flags) if flags["db"] else None
    if location:
        fleet = Fleet(servers, flags["db_pool_min_idle"], flags["db_pool_max_size"])
        for finding in check_database(location, fleet):
            show(finding)
    if server or not location:
        usable = None if Level.FAIL in levels else location
        for finding in check_servers(server or _DEFAULT_SERVER, prefix, usable):
            show(finding)
    if Level.FAIL in levels:
        raise click.exceptions.Exit(1)
