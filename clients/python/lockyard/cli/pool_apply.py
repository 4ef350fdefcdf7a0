"""`lockyard pool apply`."""

from collections.abc import Sequence
from typing import BinaryIO

import click

import lockyard
from lockyard.cli import options
from lockyard.cli.exits import Exit, Failure
from lockyard.cli.listing import echo, echo_json
from lockyard.cli.pool_file import read_pools
from lockyard.cli.yaml_text import Fault

_SIGNS = {"add": "+", "change": "~", "remove": "-"}
_REFUSALS = (lockyard.InvalidArgument, lockyard.LimitExceeded)


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@click.option(
    "--prune", is_flag=True, help="From the file's pools, remove the resources that it leaves out."
)
@options.server
@options.as_json
def apply(file: BinaryIO, dry_run: bool, prune: bool, server: str | None, as_json: bool) -> None:
    """Create or change pools from a YAML file.

    All of the file is applied, or none of it. A FILE of - is stdin.
    """
    try:
        pools = read_pools(file)
        with lockyard.Client(server) as client:
            try:
                changes = client.apply([spec for _, spec in pools], dry_run=dry_run, prune=prune)
            except _REFUSALS:
                _locate_refusal(client, pools, prune)
                raise
    except Fault as fault:
        raise Failure(Exit.BAD_FILE, f"{file.name}:{fault.line}: {fault}") from None
    if as_json:
        echo_json(changes)
        return
    for change in changes:
        resource = f", resource {change.resource}" if change.resource else ""
        detail = f": {change.detail}" if change.detail else ""
        echo(f"{_SIGNS[change.action]} pool {change.pool}{resource}{detail}")
    if not changes:
        echo("nothing to change")
    elif dry_run:
        echo("dry run: nothing was changed")


def _locate_refusal(
    client: lockyard.Client, pools: Sequence[tuple[int, lockyard.PoolSpec]], prune: bool
) -> None:
    """The server knows no line numbers, so find the pool that it refuses on its own."""
    for line, spec in pools:
        try:
            client.apply([spec], dry_run=True, prune=prune)
        except _REFUSALS as error:
            raise Fault(line, str(error)) from None
