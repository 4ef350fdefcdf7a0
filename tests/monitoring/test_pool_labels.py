"""Pools' names are the only text of callers that becomes a label."""

from tests.harness.rpc import fails
from tests.harness.waiting import wait_until
from tests.monitoring.scrapes import label_values, samples, total


def test_only_the_first_hundred_pools_have_labels_and_deleting_one_frees_its_label(
    start_two, mysql_url, connect
):
    servers = start_two(mysql_url, mysql_url)
    a, b = map(connect, servers)
    names = [f"pool-{number:03}" for number in range(102)]
    a.pools.Configure(pools=[{"name": name, "settings": {"max_size": 1}} for name in names[::-1]])
    for server in servers:
        wait_until(lambda server=server: label_values(server, "pool") == {"", *names[:100]})

    b.checkout(names[-1])
    with fails("BUSY"):
        a.checkout(names[-1], timeout=0)
    assert total(servers, "pool_checkouts_total", pool="") == 2
    # A server has histograms only for the pools that it has served.
    assert len(samples(servers[1])) < 1000

    a.pools.DeletePool(pool=names[0])
    for server in servers:
        wait_until(lambda server=server: label_values(server, "pool") == {"", *names[1:101]})


def test_any_name_makes_a_printable_label_of_its_own(start_server, db_url, connect):
    labels = {
        'a"} 1\nlockyard_database_up 0': 'a"} 1\\nlockyard_database_up 0',
        "line\n": "line\\n",
        "line\\n": "line\\\\n",
        "\x1b[2J\x00\r\u202e": "\\x1b[2J\\x00\\r\\u202e",
        "🔒" * 255: "🔒" * 255,
    }
    server = start_server(db_url)
    rpc = connect(server)
    for name in labels:
        rpc.configure(name, max_size=1)
        rpc.checkout(name)
    assert label_values(server, "pool") == {"", *labels.values()}
    wait_until(lambda: server.metric("lockyard_pool_in_use") == len(labels))
    assert server.get("/metrics")[1].replace("\n", "").isprintable()
