"""A real kube-apiserver on etcd, with no nodes."""

import secrets
import subprocess

import yaml

from tests.deploy.sandbox import TOOLS
from tests.harness.certificates import Authority
from tests.harness.ports import HOST, free_port
from tests.harness.process import Daemon

_START_TIMEOUT_S = 120


def render(directory):
    command = [TOOLS / "kubectl", "kustomize", directory]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return list(yaml.safe_load_all(done.stdout))


def pod_template(manifest):
    """None unless it is a workload."""
    spec = manifest.get("spec", {})
    return spec.get("jobTemplate", {"spec": spec})["spec"].get("template")


class Etcd(Daemon):
    def start(self):
        self.url, peer = (f"http://{HOST}:{free_port()}" for _ in range(2))
        self._launch(
            [
                TOOLS / "etcd",
                f"--data-dir={self.directory / 'data'}",
                f"--listen-client-urls={self.url}",
                f"--advertise-client-urls={self.url}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
            ]
        )
        return self


class ApiServer(Daemon):
    def __init__(self, etcd):
        super().__init__()
        self._etcd, self._port, self._token = etcd, free_port(), secrets.token_hex(16)
        self._authority = Authority(self.directory)

    def start(self):
        identity = self._authority.issue("apiserver")
        tokens = self.directory / "tokens.csv"
        tokens.write_text(f"{self._token},admin,1,system:masters\n")
        self._launch(
            [
                TOOLS / "kube-apiserver",
                f"--etcd-servers={self._etcd.url}",
                f"--bind-address={HOST}",
                f"--secure-port={self._port}",
                f"--advertise-address={HOST}",
                # It would refuse to publish a loopback address.
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/24",
                f"--tls-cert-file={identity.cert}",
                f"--tls-private-key-file={identity.key}",
                f"--token-auth-file={tokens}",
                f"--service-account-issuer=https://{HOST}:{self._port}",
                f"--service-account-key-file={identity.cert}",
                f"--service-account-signing-key-file={identity.key}",
            ]
        )
        self._wait_while_running(
            lambda: self.kubectl("get", "--raw=/readyz").returncode == 0, _START_TIMEOUT_S
        )
        return self

    def kubectl(self, *arguments, manifests=()):
        command = [
            TOOLS / "kubectl",
            f"--server=https://{HOST}:{self._port}",
            f"--certificate-authority={self._authority.cert}",
            f"--token={self._token}",
            *arguments,
        ]
        # A home of its own keeps the developer's clusters out of reach.
        return subprocess.run(
            command,
            input=yaml.safe_dump_all(manifests),
            env={"HOME": str(self.directory)},
            capture_output=True,
            text=True,
        )

    def apply(self, manifests, *options):
        """An unknown field or a warning is a failure."""
        strict = ["--validate=strict", "--warnings-as-errors"]
        return self.kubectl("apply", "-f-", *strict, *options, manifests=manifests)
