"""`lockyard pool`."""

import click

from lockyard.cli.lazy import LazyGroup

_MODULES = {
    "apply": "pool_apply",
    "ls": "pool_view",
    "show": "pool_view",
    "add": "pool_edit",
    "remove": "pool_edit",
    "drain": "pool_edit",
    "restore": "pool_edit",
    "delete": "pool_edit",
    "run": "pool_run",
    "acquire": "pool_acquire",
    "tend": "pool_tend",
}


@click.group(cls=LazyGroup, modules=_MODULES)
def pool() -> None:
    """Define, use and tend pools of slots or resources."""
