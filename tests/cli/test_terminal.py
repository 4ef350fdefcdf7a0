"""`run` and `top` under an interactive shell, in a real terminal."""

import fcntl
import os
import pty
import select
import struct
import termios

import psutil
import pytest

from tests.harness.process import spawn
from tests.harness.waiting import wait_until

PROMPT = "READY>"
CTRL_C, CTRL_Z = "\x03", "\x1a"


class Terminal:
    def __init__(self, cli):
        self._master, device = pty.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 200, 0, 0))
        self.shell = spawn(
            ["env", "--default-signal", "setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            cwd=cli.directory,
            env=cli.env | {"PS1": PROMPT, "TERM": "xterm", "HISTFILE": ""},
            stdin=device,
            stdout=device,
            stderr=device,
        )
        os.close(device)
        self._unread = b""

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text):
        """Wait for `text`, and return what came before it."""

        def seen():
            if select.select([self._master], [], [], 0)[0]:
                self._unread += os.read(self._master, 1 << 16)
            return text.encode() in self._unread

        wait_until(seen)
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode()

    def status(self):
        self.expect(PROMPT)
        self.type("echo $?\n")
        return int(self.expect(PROMPT).split()[-1])

    def close(self):
        # The hang-up ends the shell and its jobs.
        os.close(self._master)
        self.shell.wait()


@pytest.fixture
def terminal(cli, cleanup):
    terminal = Terminal(cli)
    cleanup.callback(terminal.close)
    terminal.expect(PROMPT)
    return terminal


def test_a_command_reads_the_terminal_and_survives_ctrl_z(terminal, name):
    terminal.type(f"lockyard run {name} -- sh -c 'echo pid=$$.; read x; echo got-$x; exit 3'\n")
    terminal.expect("exit 3'")
    terminal.expect("pid=")
    command = psutil.Process(int(terminal.expect(".")))
    terminal.type(CTRL_Z)
    terminal.expect(PROMPT)
    wait_until(lambda: command.status() == psutil.STATUS_STOPPED)
    terminal.type("fg\nhello\n")
    terminal.expect("got-hello")
    assert terminal.status() == 3


def test_a_pager_in_the_pipeline_keeps_the_terminal(terminal, name):
    pager = "sh -c 'read x; read key </dev/tty; echo $x-$key'"
    terminal.type(f"lockyard run {name} -- yes page | {pager}\nq\n")
    terminal.expect("page-q")
    assert terminal.status() == 0


def test_ctrl_c_ends_the_command_and_the_loop_around_it(terminal, client, name):
    command = "sh -c 'echo round-$0; exec sleep 100' $i"
    terminal.type(f"for i in 1 2; do lockyard run {name} -- {command}; done\n")
    terminal.expect("round-1")
    terminal.type(CTRL_C)
    assert terminal.status() == 130
    assert not client.get(name).holders


def test_top_follows_changes_until_q(terminal, client, name):
    terminal.type(f"lockyard top --interval 0.1 {name}\n")
    terminal.expect("holders: 0")
    with client.lock(name, owner="[bold]plain\x1b"):
        terminal.expect(r"[bold]plain\x1b")
    terminal.type("q")
    assert terminal.status() == 0
