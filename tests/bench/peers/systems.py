"""The systems that are compared. Each is one node on loopback that syncs before it answers."""

import importlib.metadata
import json
import platform
import sqlite3
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.bench import rig
from tests.harness.ports import HOST, free_port
from tests.harness.process import spawn

ETCD = rig.ROOT / ".tools/etcd/usr/bin/etcd"
JARS = "zookeeper", "guava", "curator-client", "curator-framework", "curator-recipes"


class System(NamedTuple):
    version: str
    # Takes a workload's key and the seconds.
    measure: object
    lacks: tuple = ()


def java(logger, *arguments):
    jars = ":".join(f"/usr/share/java/{name}.jar" for name in (*JARS, logger))
    return ["java", "-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-cp", jars, *arguments]


class Etcd(rig.Listener):
    READY = "serving insecure client requests"

    def command(self):
        clients, peers = f"http://{self.address}", f"http://{HOST}:{free_port()}"
        return [
            ETCD,
            f"--data-dir={self.directory / 'data'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        ]


class ZooKeeper(rig.Listener):
    READY = "Using checkIntervalMs"

    def command(self):
        config = self.directory / "zoo.cfg"
        config.write_text(
            f"dataDir={self.directory}\nclientPortAddress={HOST}\nclientPort={self.port}\n"
            "tickTime=2000\nmaxClientCnxns=0\nadmin.enableServer=false\n"
        )
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        return java("slf4j-simple", "-Dzookeeper.jmx.log4j.disable=true", main, config)


@contextmanager
def lockyard(database):
    def measure(key, seconds):
        with rig.lockyard(database) as server:
            return rig.load(server, workload=key, seconds=seconds)

    if database:
        store = f"database {database.admin('SELECT VERSION()')[0][0]}"
    else:
        store = f"SQLite {sqlite3.sqlite_version}"
    parts = [f"{name} {importlib.metadata.version(name)}" for name in ("lockyard", "grpcio")]
    parts += [f"commit {rig.run('git', 'describe', '--always', '--dirty')}", store]
    parts += [f"Python {platform.python_version()}", rig.run("go", "env", "GOVERSION")]
    yield System(", ".join(parts), measure)


@contextmanager
def etcd():
    def measure(key, seconds):
        # A new one has no old revisions, which would slow it down until it compacted them.
        with Etcd() as server:
            return rig.load(server, driver="etcd", workload=key, seconds=seconds)

    server = rig.run(ETCD, "--version").splitlines()[0].replace(" Version:", "")
    client = rig.run("go", "-C", "tests/bench/go", "list", "-m", "go.etcd.io/etcd/client/v3")
    yield System(f"{server}, {client}", measure, lacks=("pool",))


@contextmanager
def zookeeper(keys, warm_up_s):
    def measure(key, seconds):
        flags = rig.WORKLOADS[key] | {"seconds": seconds}
        print(*(f"{name}={value}" for name, value in flags.items()), file=curator.stdin, flush=True)
        if not (line := curator.stdout.readline()):
            raise rig.Failed(f"the Curator program failed in {key}")
        return json.loads(line)

    query = partial(rig.run, "dpkg-query", "--show", "--showformat=${Package} ${Version}")
    versions = [query("libzookeeper-java"), query("libcurator-recipes-java")]
    system = System(
        ", ".join([*versions, rig.run("java", "--version").splitlines()[0]]), measure, ("unary",)
    )
    source = Path(__file__).with_name("CuratorLoad.java")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        ZooKeeper() as server,
        spawn(java("slf4j-nop", source, server.address), **pipes) as curator,
    ):
        # The JIT compiler needs many cycles, in server and client, and `shared` gives the most.
        measure("shared", 5 * warm_up_s)
        for key in keys:
            if key not in system.lacks:
                measure(key, warm_up_s)
        yield system
