"""The `lockyard` command."""

import io
import os
import signal
import sys

import click

from lockyard.cli.exits import Exit, Interrupted, explain
from lockyard.cli.lazy import LazyGroup
from lockyard.cli.text import say

__all__ = ["main"]


_MODULES = {
    "serve": "serve",
    "migrate": "serve",
    "doctor": "serve",
    "run": "run",
    "acquire": "leases",
    "renew": "leases",
    "release": "leases",
    "ls": "locks",
    "show": "locks",
    "watch": "locks",
    "check-token": "locks",
    "top": "top",
    "revoke": "operate",
    "history": "operate",
    "pool": "pool",
}


@click.group(cls=LazyGroup, modules=_MODULES)
@click.version_option(package_name="lockyard")
def lockyard() -> None:
    """Fair, fenced locks and leased resource pools for a fleet."""


def main() -> None:
    """Run the command line, reporting any expected failure as one line on stderr."""
    # A socket that took the place of a closed stderr would be sent our messages.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name need not fit the locale's character set.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = _run(sys.argv[1:])
    if status == 128 + signal.SIGINT and os.isatty(2):
        # After Ctrl-C a shell leaves its loop or script only if the signal itself ended us.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    try:
        with lockyard.make_context("lockyard", arguments) as context:
            lockyard.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as bare:
        bare.show()
        return Exit.USAGE
    except Interrupted as interrupt:
        return 128 + interrupt.number
    except (KeyboardInterrupt, click.Abort):
        return 128 + signal.SIGINT
    except Exception as error:
        if isinstance(error, OSError):
            # Python would try once more at exit to flush what could not be written.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        status, message = explain(error)
        say(message)
        return status
    return 0
