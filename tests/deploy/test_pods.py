"""The manifests' own arguments, variables, mounts and probes, without a kubelet.

Only what an operator supplies is replaced: LOCKYARD_DB in the ConfigMap, and the Secrets.
"""

import re
import secrets
from contextlib import closing
from importlib.metadata import version
from urllib.parse import urlsplit

import pytest

from tests.deploy.cluster import pod_template, render
from tests.deploy.sandbox import DEPLOY
from tests.deploy.web import POD_IP, answers, get
from tests.harness.certificates import Authority
from tests.harness.rpc import Rpc
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.timeout(300)

# What a kubelet adds when there are Services called lockyard and lockyard-db.
SERVICE_LINKS = {
    "KUBERNETES_SERVICE_HOST": "127.0.0.1",
    "LOCKYARD_SERVICE_HOST": "127.0.0.1",
    "LOCKYARD_PORT": "tcp://127.0.0.1:7420",
    "LOCKYARD_DB_SERVICE_HOST": "127.0.0.1",
    "LOCKYARD_DB_PORT": "tcp://127.0.0.1:3306",
}


class Pod:
    def __init__(self, example, kind, image, db_url, directory):
        manifests = render(DEPLOY / "kubernetes/examples" / example)
        by_kind = {manifest["kind"]: manifest for manifest in manifests}
        self._image, self._directory = image, directory
        self._spec = pod_template(by_kind[kind])["spec"]
        self.server, *self.others = self._spec.get("initContainers", []) + self._spec["containers"]
        password = urlsplit(db_url).password
        self._config_name = by_kind["ConfigMap"]["metadata"]["name"]
        self.config = by_kind["ConfigMap"]["data"]
        self.config["LOCKYARD_DB"] = db_url.replace(f":{password}@", "@")
        self.add_secret("lockyard-db", {"password": f"{password}\n"})

    def add_secret(self, name, files):
        (self._directory / name).mkdir()
        for key, text in files.items():
            (self._directory / name / key).write_text(text)

    def container(self, spec, command=None):
        """With `command`, as `kubectl exec` would run that in it."""
        assert spec["image"] == f"lockyard:{version('lockyard')}"
        variables = dict(SERVICE_LINKS)
        for source in spec.get("envFrom", []):
            assert source == {"configMapRef": {"name": self._config_name}}
            variables |= self.config
        variables |= {each["name"]: each["value"] for each in spec.get("env", [])}
        volumes = {each["name"]: each["secret"]["secretName"] for each in self._spec["volumes"]}
        mounts = {
            mount["mountPath"]: self._directory / volumes[mount["name"]]
            for mount in spec.get("volumeMounts", [])
        }
        args = None if command else spec.get("args")
        return self._image.container(command or spec.get("command"), args, variables, mounts)

    def passes(self, container, probe):
        request = self.server[probe]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in self.server["ports"]}
        return answers(container, ports[request["port"]], request["path"])


def test_the_sidecar_holds_the_application_back_until_it_can_serve_it(
    image, database, mysql_url, start_proxy, tmp_path
):
    proxy = start_proxy(database.address)
    proxy.refuse()
    pod = Pod("sidecar", "Deployment", image, proxy.reroute(mysql_url), tmp_path)
    assert pod.server["restartPolicy"] == "Always"
    with pod.container(pod.server) as sidecar, closing(Rpc("127.0.0.1:7420")) as rpc:
        wait_until(lambda: pod.passes(sidecar, "livenessProbe"))
        assert not pod.passes(sidecar, "startupProbe")
        proxy.heal()
        wait_until(lambda: pod.passes(sidecar, "startupProbe"))
        assert get(POD_IP, 7420, "/")[0] is None, "other pods must not reach it"
        assert b'lockyard_lock_waiters{group="leader/"}' in get(POD_IP, 7421, "/metrics")[1]
        doctor = pod.container(pod.server, ["lockyard", "doctor", "--server=127.0.0.1:7420"])
        assert doctor.finish() == 0, doctor.log()
        assert "privileges" in doctor.log()

        with pod.container(pod.others[0]) as application:
            # A lease shows in the database before its holder knows that it has one to release.
            wait_until(lambda: application.runs("sleep"))
            assert rpc.holders("leader/scheduler")
            application.terminate()
        assert rpc.holders("leader/scheduler") == []

        proxy.refuse()
        proxy.cut()
        wait_until(lambda: b"lockyard_database_up 0" in get(POD_IP, 7421, "/metrics")[1])
        assert pod.passes(sidecar, "livenessProbe")
        assert sidecar.terminate() == 0


def test_the_cronjob_does_its_work_once_and_a_second_copy_succeeds_without(
    image, mysql_url, tmp_path
):
    pod = Pod("sidecar", "CronJob", image, mysql_url, tmp_path)
    outputs = []
    for _ in range(2):
        with pod.container(pod.server) as sidecar:
            wait_until(lambda sidecar=sidecar: pod.passes(sidecar, "startupProbe"))
            job = pod.container(pod.others[0])
            assert job.finish() == 0, job.log()
            outputs.append(job.log())
            assert sidecar.terminate() == 0
    assert int(outputs[0]) > 0
    assert "'reports/daily' is held" in outputs[1]


def test_a_sidecar_without_a_database_refuses_to_start(image, mysql_url, tmp_path):
    pod = Pod("sidecar", "Deployment", image, mysql_url, tmp_path)
    del pod.config["LOCKYARD_DB"]
    # The second is as in an image of the user's own, which lacks our empty variable.
    for command in (None, ["env", "-u", "LOCKYARD_DB", "lockyard", *pod.server["args"]]):
        sidecar = pod.container(pod.server, command)
        assert sidecar.finish() == 64
        assert "--db" in re.findall(r"--[\w-]+", sidecar.log())


def test_a_central_server_passes_its_probes_and_wants_a_key(image, mysql_url, tmp_path):
    pod = Pod("central", "Deployment", image, mysql_url, tmp_path)
    authority, key = Authority(tmp_path), secrets.token_hex(16)
    identity = authority.issue("lockyard", hosts=[POD_IP])
    tls = {"tls.crt": identity.cert.read_text(), "tls.key": identity.key.read_text()}
    pod.add_secret("lockyard-tls", tls)
    pod.add_secret("lockyard-keys", {"keys.yaml": f"keys: [{{name: a, key: k{key}, role: use}}]"})

    def run(**env):
        env |= {"LOCKYARD_SERVER": f"{POD_IP}:7420", "LOCKYARD_SERVER_CA": "/ca.pem"}
        command = ["lockyard", "run", "x", "--", "true"]
        return image.container(command, env=env, mounts={"/ca.pem": authority.cert}).finish()

    with pod.container(pod.server) as server:
        wait_until(lambda: pod.passes(server, "readinessProbe"))
        assert pod.passes(server, "livenessProbe")
        assert (run(LOCKYARD_API_KEY=f"k{key}"), run()) == (0, 77)
        assert server.terminate() == 0
