"""`client` and `connect` run a test once for each client; `other` is a blocking bystander."""

import gc
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import lockyard
from tests.client.asyncio_driver import AsyncioDriver
from tests.harness.process import spawn
from tests.harness.server import environment


@pytest.fixture(autouse=True)
def _without_the_developers_settings(monkeypatch):
    monkeypatch.delenv("LOCKYARD_SERVER", raising=False)
    monkeypatch.delenv("LOCKYARD_OWNER", raising=False)


@pytest.fixture(autouse=True, scope="module")
def _without_the_garbage_of_other_files():
    """asyncio logs an abandoned task when it is collected, which could be during any test."""
    gc.collect()


@pytest.fixture(autouse=True)
def _nothing_fails_in_the_background(caplog):
    yield
    records = caplog.get_records("call") + caplog.records
    assert [record.getMessage() for record in records if record.name == "asyncio"] == []


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, cleanup):
    make = lockyard.Client
    if request.param == "asyncio":
        make = cleanup.enter_context(closing(AsyncioDriver())).client
    return lambda *args, **kwargs: cleanup.enter_context(closing(make(*args, **kwargs)))


@pytest.fixture
def client(connect, server):
    return connect(server.address)


@pytest.fixture
def other(server):
    with lockyard.Client(server.address, owner="other") as other:
        yield other


@pytest.fixture
def proxy(start_proxy, server):
    return start_proxy(server.address)


@pytest.fixture
def in_thread():
    """`in_thread(function, *args)` gives a future. No two calls share a thread."""
    executors = []

    def submit(function, /, *args, **kwargs):
        executors.append(ThreadPoolExecutor(1))
        return executors[-1].submit(function, *args, **kwargs)

    yield submit
    for executor in executors:
        executor.shutdown(wait=False)


@pytest.fixture
def script(server, name, cleanup):
    """Runs code in a new interpreter, with NAME set and the shared server as its default."""

    def start(code, **env):
        prelude = f"import asyncio, os, sys, threading, lockyard\nNAME = {name!r}\n"
        process = spawn(
            [sys.executable, "-u", "-c", prelude + textwrap.dedent(code)],
            env=environment({"LOCKYARD_SERVER": server.address, **env}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return start
