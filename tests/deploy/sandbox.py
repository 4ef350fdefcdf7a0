"""What stands in for a container engine: the Dockerfile's own commands, under bubblewrap.

The base image is replaced by this machine's /usr and Python, and the package index by the wheels
that `make test-deploy` has fetched.
"""

import json
import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from string import Template

import psutil

from tests.harness.process import Daemon

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
TOOLS = ROOT / ".tools/deploy/bin"
_WHEELS = ROOT / ".tools/wheels"
_BUILD_TIMEOUT_S = 200
_BUILDER = 1000


class Container(Daemon):
    """Only `writable` mounts can be written, and the command is process 1 of its namespace.

    It shares the tests' network, as the containers of a pod share theirs.
    """

    def __init__(self, command, env, user, mounts, writable=()):
        super().__init__()
        self._command, self._env, self._user = command, env, user
        self._mounts, self._writable = mounts, writable

    def start(self):
        python = sys.base_prefix
        base = ["/usr", "/bin", "/lib", "/lib64", "/etc/hosts", "/etc/ssl", python]
        options = ["--die-with-parent", "--unshare-pid", "--as-pid-1", "--clearenv"]
        for target, source in ({path: path for path in base} | self._mounts).items():
            # Left to itself, bwrap would make the parents private.
            options += ["--perms", "755", "--dir", Path(target).parent]
            options += ["--bind" if target in self._writable else "--ro-bind", source, target]
        options += ["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/", "--chdir", "/"]
        for name, value in self._env.items():
            options += ["--setenv", name, value]
        if os.geteuid() == 0:
            # A user namespace would leave it root's access to files.
            options += ["setpriv", f"--reuid={self._user}", f"--regid={self._user}"]
            options += ["--clear-groups", "--no-new-privs", "--pdeathsig=KILL"]
        else:
            options += ["--unshare-user", "--uid", self._user, "--gid", self._user]
        self._launch([TOOLS / "bwrap", *options, "--", *self._command])
        return self

    def runs(self, program):
        assert self.running, self.log()
        processes = psutil.Process(self.process.pid).children(recursive=True)
        with suppress(psutil.NoSuchProcess):
            return program in [process.name() for process in processes]
        return False

    def terminate(self):
        (first,) = psutil.Process(self.process.pid).children()
        first.terminate()
        return self.wait()

    def finish(self, timeout=30):
        """Runs it to its end, and returns the exit status."""
        with self:
            return self.wait(timeout)


class Image:
    """Follows the Dockerfile, and fails on an instruction that it does not know."""

    def __init__(self, directory):
        self._directory = directory
        self._stages = {}
        text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
        for line in text.splitlines():
            if line and not line.startswith("#"):
                instruction, _, rest = line.partition(" ")
                getattr(self, f"_{instruction.lower()}")(rest)

    def container(self, command=None, args=None, env=None, mounts=None):
        """`command` and `args` replace ENTRYPOINT and CMD, as in Kubernetes."""
        argv = [*(command or self.entrypoint), *(args or ([] if command else self.cmd))]
        files = self._top_directories() | (mounts or {})
        return Container(argv, self.env | (env or {}), self.user, files)

    def _top_directories(self):
        return {f"/{path.name}": path for path in self._files.iterdir()}

    def _from(self, rest):
        base, *alias = rest.split(" AS ")
        assert base.startswith("python:")
        self._files = self._stages[alias[0] if alias else ""] = self._directory / "".join(
            ["stage-", *alias]
        )
        for name in ("opt", "tmp"):
            (self._files / name).mkdir(parents=True)
            (self._files / name).chmod(0o777)
        self.env = {"PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.user = 0

    def _copy(self, rest):
        *sources, target = rest.split()
        origin = ROOT
        if sources[0].startswith("--from="):
            origin = self._stages[sources.pop(0).removeprefix("--from=")]
        destination = self._files / target.lstrip("/")
        for source in sources:
            if (path := origin / source.lstrip("/")).is_dir():
                shutil.copytree(path, destination, symlinks=True)
            else:
                destination.mkdir(exist_ok=True)
                shutil.copy(path, destination)

    def _run(self, script):
        env = self.env | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels"}
        mounts = self._top_directories() | {"/wheels": _WHEELS}
        step = Container(["sh", "-c", script], env, _BUILDER, mounts, writable=["/opt", "/tmp"])
        assert step.finish(_BUILD_TIMEOUT_S) == 0, step.log()

    def _env(self, rest):
        pairs = (pair.split("=", 1) for pair in shlex.split(rest))
        self.env |= {name: Template(value).substitute(self.env) for name, value in pairs}

    def _user(self, rest):
        self.user = int(rest.partition(":")[0])

    def _expose(self, rest):
        self.ports = [int(port) for port in rest.split()]

    def _entrypoint(self, rest):
        self.entrypoint = json.loads(rest)

    def _cmd(self, rest):
        self.cmd = json.loads(rest)
