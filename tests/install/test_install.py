"""Installed outside the checkout, it serves and runs a command under a lock."""

import subprocess
import sys

import pytest

from tests.harness import server as harness


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    path = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", path, cwd=path)
    return path


@pytest.mark.timeout(400)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_serves_and_runs_a_command(
    source, venv, pytestconfig, tmp_path, start_server, monkeypatch
):
    pip, root = venv / "bin/pip", pytestconfig.rootpath
    package = f"git+{root.as_uri()}"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", root, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    run(pip, "uninstall", "--yes", "lockyard", cwd=tmp_path)
    run(pip, "install", "--no-compile", package, cwd=tmp_path)

    monkeypatch.setattr(harness, "LOCKYARD", str(venv / "bin/lockyard"))
    env = harness.environment({"LOCKYARD_SERVER": start_server(None).address})
    command = ["run", "job", "--", "printenv", "LOCKYARD_FENCING_TOKEN"]
    assert int(run(harness.LOCKYARD, *command, cwd=tmp_path, env=env)) > 0
    loaded = "import sys, lockyard; lockyard.Client; print(lockyard.__file__, *sys.modules)"
    place, *modules = run(venv / "bin/python", "-c", loaded, cwd=tmp_path).split()
    assert place.startswith(str(venv))
    assert "lockyard_server" not in modules
