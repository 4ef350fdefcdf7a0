"""A throwaway MariaDB, or MySQL when LOCKYARD_TEST_MYSQLD names its `mysqld`."""

import os
import secrets
import shutil
from urllib.parse import unquote, urlsplit

import pymysql

from tests.harness.ports import HOST, free_port, release_port
from tests.harness.process import Daemon

_SETUP_TIMEOUT_S = 100


class Database(Daemon):
    """A database server on loopback, with stock durability settings.

    `create_schema()` gives URLs of an ordinary account, with every right on its schema and none
    on the server, as in production. `admin_url` is for SET GLOBAL, CREATE USER and the like.
    """

    def __init__(self, *server_args, env=None):
        super().__init__()
        self.server_args = server_args
        self.env = env or {}
        self._mysqld = os.environ.get("LOCKYARD_TEST_MYSQLD")
        self.is_mariadb = not self._mysqld
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.password = secrets.token_hex(8)
        self.admin_url = self._url("admin", "")
        self._data = self.directory / "data"

    def start(self, *extra_args):
        """Start, or start again on the same port and data; `extra_args` last for this run."""
        if not self._data.exists():
            self._initialize()
            extra_args = (*extra_args, f"--init-file={self._write_accounts()}")
        server = [_mariadb_program("mariadbd")] if self.is_mariadb else [self._mysqld]
        self._launch(
            [
                *server,
                *self._common_args(),
                *([] if self.is_mariadb else ["--mysqlx=OFF"]),
                f"--bind-address={HOST}",
                f"--port={self.port}",
                f"--socket={self.directory / 'socket'}",
                f"--pid-file={self.directory / 'pid'}",
                *self.server_args,
                *extra_args,
            ],
            env=os.environ | self.env,
        )
        self._wait_while_running(self._answers, _SETUP_TIMEOUT_S)
        return self

    def stop(self):
        """Shut down cleanly; `kill()` crashes it instead."""
        self.terminate()

    def close(self):
        super().close()
        release_port(self.port)

    def create_schema(self):
        """Create an empty database and return its mysql:// URL."""
        schema = f"test_{secrets.token_hex(6)}"
        self.query(self.admin_url, f"CREATE DATABASE {schema}")
        return self._url("lockyard", schema)

    def admin(self, sql, args=None):
        return self.query(self.admin_url, sql, args)

    def adopt_passwords_of(self, other):
        """So that one URL works for both, as for the nodes of a cluster."""
        self.admin(
            "ALTER USER lockyard IDENTIFIED BY %s, admin IDENTIFIED BY %s", [other.password] * 2
        )
        self.password = other.password
        self.admin_url = self._url("admin", "")

    @staticmethod
    def connect(url, **options):
        """Open a PyMySQL connection, in autocommit unless `options` say otherwise."""
        parts = urlsplit(url)
        return pymysql.connect(
            host=parts.hostname,
            port=parts.port,
            user=unquote(parts.username),
            password=unquote(parts.password or "").encode(),
            database=unquote(parts.path[1:]) or None,
            **{"autocommit": True, "read_timeout": 60, "ssl_disabled": True, **options},
        )

    @classmethod
    def query(cls, url, sql, args=None):
        """Run one statement on a connection of its own; return the rows as a list of tuples."""
        with cls.connect(url) as connection, connection.cursor() as cursor:
            cursor.execute(sql, args)
            return list(cursor.fetchall())

    def _url(self, user, schema):
        return f"mysql://{user}:{self.password}@{self.address}/{schema}"

    def _common_args(self):
        return [
            "--no-defaults",
            f"--datadir={self._data}",
            # A starting server deletes the temporary tables it finds, other instances' too.
            f"--tmpdir={self.directory}",
            "--skip-name-resolve",
            *(["--user=root"] if os.geteuid() == 0 else []),
        ]

    def _initialize(self):
        if self.is_mariadb:
            program, options = _mariadb_program("mariadb-install-db"), ["--skip-test-db"]
        else:
            program, options = self._mysqld, ["--initialize"]
        self._launch([program, *self._common_args(), *options])
        assert self.wait(_SETUP_TIMEOUT_S) == 0, self.log()

    def _write_accounts(self):
        path = self.directory / "accounts.sql"
        # The account that `_answers` uses comes last, so that it stands for all of them.
        path.write_text(
            f"CREATE USER lockyard IDENTIFIED BY '{self.password}';\n"
            "GRANT ALL ON `test\\_%`.* TO lockyard;\n"
            f"CREATE USER admin IDENTIFIED BY '{self.password}';\n"
            "GRANT ALL ON *.* TO admin WITH GRANT OPTION;\n"
        )
        return path

    def _answers(self):
        try:
            self.connect(self.admin_url).close()
        except pymysql.OperationalError:
            return False
        return True


def _mariadb_program(name):
    # Debian leaves /usr/sbin off an ordinary user's PATH.
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if path is None:
        raise RuntimeError(f"{name} is missing: `make test` installs mariadb-server")
    return path
