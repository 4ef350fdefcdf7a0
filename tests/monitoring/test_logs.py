import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.harness.rpc import fails, new_id
from tests.harness.waiting import wait_until

MISHAPS = """
import sys, warnings, structlog
from lockyard_server.monitoring.logs import configure_logs

configure_logs("info", sys.argv[1] == "json")
log = structlog.get_logger()
log.debug("too fine")
log.info("quoting", text="one\\ntwo\\x1b[2J")
warnings.warn("from a library")
try:
    {}[sys.argv[2]]
except KeyError:
    log.exception("a bug")
"""


def test_a_whole_life_logs_json_and_no_secret(
    start_server, start_proxy, database, mysql_url, connect
):
    proxy = start_proxy(database.address)
    server = start_server(proxy.reroute(mysql_url), "--log-format=json", "--log-level=debug")
    rpc, lease_id, payload = connect(server), new_id(), new_id()
    rpc.configure("phones", [{"name": "one", "payload": payload}])
    lease = rpc.checkout("phones", request_id=lease_id)
    proxy.refuse()
    proxy.cut()
    with fails("UNAVAILABLE"):
        rpc.give_back("phones", lease)
    proxy.heal()
    wait_until(lambda: server.metric("lockyard_database_up"))
    scrape = server.get("/metrics")[1]
    assert server.terminate() == 0

    lines = [json.loads(line) for line in server.log().splitlines()]
    assert all(line["timestamp"].endswith("Z") for line in lines)
    events = [(line["level"], line["event"]) for line in lines]
    for expected in [
        ("info", "serving"),
        ("warning", "the database is not available"),
        ("info", "the database is back"),
        ("info", "draining"),
    ]:
        assert expected in events
    for secret in (urlsplit(mysql_url).password, lease_id, payload):
        for form in (secret, secret.encode().hex()):
            assert form not in server.log() + scrape


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_each_event_is_one_printable_line_and_a_bug_shows_its_place_but_not_its_data(log_format):
    secret = new_id()
    command = [sys.executable, "-c", MISHAPS, log_format, secret]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    quoting, warning, bug = log.splitlines()
    assert quoting.isprintable()
    assert "from a library" in warning
    assert "KeyError" in bug
    assert "line 11" in bug
    assert secret not in log
