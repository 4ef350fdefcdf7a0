"""The page's code is run as printed."""

import re
import runpy
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from lockyard_server.connpool import ConnectionPool, PoolConfig

PAGE = (Path(__file__).parents[2] / "docs/connection-pool.md").read_text()


def blocks(language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(blocks("python"))
    return "example.py"


def test_the_example_prints_what_the_page_says(example, capsys):
    runpy.run_path(example)
    assert capsys.readouterr().out == blocks("text") != ""


def test_an_open_transaction_reaches_nobody_and_the_replacement_has_the_same_settings(example):
    manager = runpy.run_path(example)["SQLiteManager"]("shop.db")
    with ConnectionPool(manager, PoolConfig(max_size=1)) as pool:
        with pool.connection() as spoilt:
            spoilt.execute("BEGIN")
            spoilt.execute("DELETE FROM orders")
        with pool.connection() as conn:
            assert conn is not spoilt
            assert conn.execute("SELECT item FROM orders").fetchall() == [("tea",)]
            assert conn.execute("PRAGMA foreign_keys").fetchone() == (1,)


def test_the_page_gives_every_setting_with_its_default():
    for field in fields(PoolConfig):
        assert f"| `{field.name}` | {field.default} |" in PAGE


def test_importing_the_pool_loads_no_grpc_and_no_driver():
    script = "import sys, lockyard_server.connpool; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"grpc", "pymysql", "lockyard"} & set(modules)
