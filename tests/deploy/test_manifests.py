"""What an API server makes of the manifests."""

import os
from pathlib import Path

import pytest
import yaml

from tests.deploy.cluster import ApiServer, Etcd, pod_template, render
from tests.deploy.sandbox import DEPLOY
from tests.harness.waiting import wait_until

KUBERNETES = DEPLOY / "kubernetes"
pytestmark = pytest.mark.timeout(300)


def succeeds(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def cluster():
    namespace = """
        apiVersion: v1
        kind: Namespace
        metadata:
          name: strict
          labels:
            pod-security.kubernetes.io/enforce: restricted
            pod-security.kubernetes.io/warn: restricted
    """
    definitions = Path(__file__).with_name("monitor-crds.yaml")
    with Etcd() as etcd, ApiServer(etcd) as server:
        succeeds(
            server.apply([yaml.safe_load(namespace), *yaml.safe_load_all(definitions.read_text())])
        )
        # Not `kubectl wait`, which fails on a definition that has no conditions yet. New kinds
        # also take a moment to be listed, and so do addresses for Services to be handed out.
        for what in ("podmonitors,prometheusrules", "service/kubernetes"):
            wait_until(lambda what=what: server.kubectl("get", what).returncode == 0, timeout=60)
        # No controller runs that would make it.
        succeeds(server.kubectl("create", "serviceaccount", "default", "-n", "strict"))
        yield server


@pytest.fixture(scope="module")
def shipped():
    directories = ("examples/sidecar", "examples/central", "monitors")
    return [manifest for name in directories for manifest in render(KUBERNETES / name)]


def pods_of(manifests):
    """The standard is enforced on pods, and no controller runs that would make them."""
    return [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": template["metadata"] | {"name": manifest["metadata"]["name"]},
            "spec": template["spec"],
        }
        for manifest in manifests
        if (template := pod_template(manifest))
    ]


def test_a_restricted_namespace_accepts_every_manifest_and_pod(cluster, shipped):
    manifests = shipped + pods_of(shipped)
    created = succeeds(cluster.apply(manifests, "-n", "strict")).splitlines()
    assert len(created) == len(manifests)
    assert {manifest["kind"] for manifest in manifests} == {
        *("Deployment", "CronJob", "Pod", "ConfigMap", "Service"),
        *("PodDisruptionBudget", "NetworkPolicy", "PodMonitor", "PrometheusRule"),
    }


def test_the_namespace_refuses_a_sidecar_without_its_security_context(cluster):
    pod = pods_of(render(KUBERNETES / "examples/sidecar"))[0]
    pod["metadata"]["name"] = "lax"
    del pod["spec"]["initContainers"][0]["securityContext"]
    assert "violates PodSecurity" in cluster.apply([pod], "-n", "strict").stderr


def test_selectors_and_port_names_lead_to_the_servers(shipped):
    specs = {manifest["kind"]: manifest.get("spec") for manifest in shipped}
    pods = {pod["metadata"]["name"]: pod for pod in pods_of(shipped)}

    def port_names(pod):
        containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
        return {port["name"] for container in containers for port in container.get("ports", [])}

    for selector in (
        specs["Service"]["selector"],
        specs["PodDisruptionBudget"]["selector"]["matchLabels"],
        specs["NetworkPolicy"]["podSelector"]["matchLabels"],
    ):
        labels = {name: pod["metadata"]["labels"] for name, pod in pods.items()}
        assert [name for name in pods if selector.items() <= labels[name].items()] == ["lockyard"]
    admitted = {
        port["port"] for rule in specs["NetworkPolicy"]["ingress"] for port in rule["ports"]
    }
    assert admitted == port_names(pods["lockyard"])
    assert specs["Service"]["ports"][0]["targetPort"] in admitted
    (wanted,) = specs["PodMonitor"]["selector"]["matchExpressions"]
    for pod in pods.values():
        assert wanted["key"] in pod["metadata"]["labels"]
        assert specs["PodMonitor"]["podMetricsEndpoints"][0]["port"] in port_names(pod)


def test_the_rules_for_kubernetes_are_those_for_prometheus(shipped):
    (rules,) = [manifest for manifest in shipped if manifest["kind"] == "PrometheusRule"]
    source = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())
    assert rules["spec"] == source, "run `make alerts`"


def test_the_component_goes_only_where_it_is_asked_and_keeps_what_is_there(tmp_path):
    def workload(kind, labels, *init_containers):
        spec = {"initContainers": list(init_containers), "volumes": [{"name": "own"}]}
        return {
            "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
            "kind": kind,
            "metadata": {"name": "app", "labels": labels},
            "spec": {"template": {"spec": spec}},
        }

    asks, own = {"lockyard/sidecar": "true"}, {"name": "own", "image": "own"}
    workloads = [
        workload("StatefulSet", asks, own),
        workload("DaemonSet", asks),
        workload("Job", asks, {"name": "lockyard"}, own),
        workload("Deployment", {}, own),
    ]
    (tmp_path / "app.yaml").write_text(yaml.safe_dump_all(workloads))
    kustomization = {
        "resources": ["app.yaml"],
        "components": [os.path.relpath(KUBERNETES / "sidecar", tmp_path)],
        "images": [{"name": "lockyard", "newName": "elsewhere"}],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    specs = {manifest["kind"]: pod_template(manifest)["spec"] for manifest in render(tmp_path)}
    assert {
        kind: [container["image"].partition(":")[0] for container in spec["initContainers"]]
        for kind, spec in specs.items()
    } == {
        "StatefulSet": ["own", "elsewhere"],
        "DaemonSet": ["elsewhere"],
        "Job": ["elsewhere", "own"],
        "Deployment": ["own"],
    }
    assert [volume["name"] for volume in specs["Job"]["volumes"]] == ["own", "lockyard-db"]
