import re
import secrets
import subprocess

import pytest

from tests.harness.server import LOCKYARD, environment


@pytest.fixture
def lockyard(tmp_path):
    """Runs the command, which must not end in a traceback."""

    def run(*arguments, env=None):
        done = subprocess.run(
            [LOCKYARD, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=environment(env),
            cwd=tmp_path,
        )
        assert "Traceback" not in done.stderr
        return done

    return run


class Account:
    """A database and its user, made with the manual's own statements."""

    def __init__(self, database, manual):
        self.name = f"least_{secrets.token_hex(6)}"
        self._database = database
        (script,) = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)
        for statement in script.replace("lockyard", self.name).splitlines():
            database.query(database.admin_url, statement)
        self.url = f"mysql://{self.name}:choose-one@{database.address}/{self.name}"
        self.admin_url = database.admin_url + self.name

    def administer(self, sql):
        return self._database.query(self.admin_url, sql)


@pytest.fixture
def account(database, pytestconfig):
    return Account(database, (pytestconfig.rootpath / "docs/deployment.md").read_text())
