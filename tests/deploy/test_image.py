"""The Dockerfile and the Compose file."""

import json
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.deploy.sandbox import DEPLOY, TOOLS
from tests.deploy.web import POD_IP, answers
from tests.harness.rpc import Rpc
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.timeout(300)


def test_the_image_runs_as_a_user_who_can_write_nowhere(image):
    script = (
        "id -u; for path in / /tmp /opt/lockyard; do touch $path/x 2>/dev/null && exit 1; done; :"
    )
    container = image.container(["sh", "-c", script])
    assert container.finish() == 0
    assert int(container.log()) == image.user != 0


@pytest.mark.parametrize(
    ("env", "flag"),
    [({}, "--db"), ({"LOCKYARD_DB": "sqlite:///unused.db"}, "--allow-unauthenticated")],
)
def test_the_image_refuses_to_start_without_a_database_or_a_guard(image, env, flag):
    container = image.container(env=env)
    assert container.finish() == 64
    (line,) = container.log().splitlines()
    assert flag in line


def compose_config(**env):
    command = [TOOLS / "docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = compose_config(LOCKYARD_DB_PASSWORD="p@ss word")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_compose_wants_a_password_and_publishes_only_on_loopback(services):
    assert "choose a password" in compose_config().stderr
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)


def test_the_services_find_each_other_and_their_files(services, image):
    def load(path):
        return yaml.safe_load((DEPLOY / path).read_text())

    mounts = [mount for service in services.values() for mount in service.get("volumes", [])]
    binds = {mount["target"]: Path(mount["source"]) for mount in mounts if mount["type"] == "bind"}
    assert all(source.exists() for source in binds.values())
    (job,) = load("prometheus/prometheus.yml")["scrape_configs"]
    servers = [name for name, service in services.items() if "build" in service]
    assert job["static_configs"][0]["targets"] == [f"{name}:{image.ports[1]}" for name in servers]
    (source,) = load("grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    (provider,) = load("grafana/provisioning/dashboards/lockyard.yml")["providers"]
    assert f"{provider['options']['path']}/lockyard.json" in binds


def test_each_compose_server_starts_and_shares_the_database(services, image, database):
    settings = services["mysql"]["environment"]
    name, user = settings["MYSQL_DATABASE"], settings["MYSQL_USER"]
    # As the MySQL image does, except that the harness has a user of this name already.
    database.query(database.admin_url, f"CREATE DATABASE {name}")
    account = f"compose_{user}"
    database.query(
        database.admin_url, f"CREATE USER {account} IDENTIFIED BY %s", [settings["MYSQL_PASSWORD"]]
    )
    database.query(database.admin_url, f"GRANT ALL ON {name}.* TO {account}")

    holders = []
    for server in ("lockyard-1", "lockyard-2"):
        service = services[server]
        url = service["environment"]["LOCKYARD_DB"]
        assert urlsplit(url).netloc == f"{user}@mysql:3306"
        url = url.replace(f"{user}@mysql:3306", f"{account}@{database.address}")
        env = service["environment"] | {"LOCKYARD_DB": url}
        kind, *health_check = service["healthcheck"]["test"]
        assert kind == "CMD"
        assert image.container(health_check).finish() == 1
        with image.container(args=service["command"], env=env) as container:
            wait_until(lambda container=container: answers(container, 7421, "/readyz"))
            assert image.container(health_check).finish() == 0
            with closing(Rpc(f"{POD_IP}:{service['ports'][0]['target']}")) as rpc:
                assert rpc.holders("shared") == holders
                rpc.acquire("shared", mode="MODE_READ", owner=server)
            holders.append(server)
            assert container.terminate() == 0
        assert "serving" in [json.loads(line)["event"] for line in container.log().splitlines()]
