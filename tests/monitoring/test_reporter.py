"""One server exports what lives in the database, whatever becomes of the servers."""

from tests.harness.waiting import wait_until
from tests.monitoring.scrapes import samples

NOW_US = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"


def report(server):
    """The holders that it exports, from one scrape; None if it is not the reporter."""
    scrape = samples(server)
    holders = [sample.value for sample in scrape if sample.name == "lockyard_lock_holders"]
    assert [bool(holders)] == [s.value for s in scrape if s.name == "lockyard_reporter"]
    return sum(holders) if holders else None


def shorten_term(database, url):
    """To the least that a reporter counts on, which is also when it renews."""
    soon_us = f"{NOW_US} + 4000000"
    database.query(
        url, f"UPDATE lockyard_meta SET reporter_until_us = LEAST(reporter_until_us, {soon_us})"
    )


def test_a_reporter_that_stops_hands_over_at_once(start_two, database, mysql_url, connect):
    first, second = start_two(mysql_url, mysql_url)
    connect(first).acquire("x")
    wait_until(lambda: report(first) == 1)
    assert report(second) is None
    first.terminate()
    vacant = f"SELECT reporter_until_us <= {NOW_US} FROM lockyard_meta"
    assert database.query(mysql_url, vacant) == [(1,)]
    wait_until(lambda: report(second) == 1)
    assert report(first.start()) is None


def test_a_frozen_reporter_is_replaced_and_does_not_report_when_it_wakes(
    start_two, database, mysql_url, connect
):
    first, second = start_two(mysql_url, mysql_url)
    connect(first).acquire("x")
    wait_until(lambda: report(first) == 1)
    first.freeze()
    shorten_term(database, mysql_url)
    wait_until(lambda: report(second) == 1, interval=0.2)
    first.thaw()
    assert (report(first), report(second)) == (None, 1)


def test_a_reporter_keeps_its_role_between_scrapes(start_two, mysql_url, database):
    def term():
        return database.query(mysql_url, "SELECT reporter, reporter_until_us FROM lockyard_meta")[0]

    first, second = start_two(mysql_url, mysql_url)
    wait_until(lambda: report(first) == 0)
    shorten_term(database, mysql_url)
    before = term()
    wait_until(lambda: report(second) is not None or term() != before, interval=0.2)
    assert term()[0] == before[0]
    assert (report(first), report(second)) == (0, None)


def test_a_slow_database_leaves_no_gap_and_a_silent_one_still_gets_its_scrapes_answered(
    start_server, start_proxy, database, mysql_url, connect
):
    proxy = start_proxy(database.address)
    server = start_server(proxy.reroute(mysql_url))
    connect(server).acquire("x")
    wait_until(lambda: report(server) == 1)
    # The queries of one count then take longer than a scrape waits.
    proxy.delay(0.2)
    assert report(server) == 1

    proxy.blackhole()
    wait_until(lambda: report(server) is None)
    assert server.status("/healthz") == server.status("/readyz") == 200
    proxy.heal(drop_held=True)
    wait_until(lambda: report(server) == 1 and server.metric("lockyard_database_up") == 1)


def test_a_server_that_has_never_reached_its_database_answers_scrapes(
    start_server, start_proxy, database, mysql_url
):
    proxy = start_proxy(database.address)
    proxy.refuse()
    server = start_server(proxy.reroute(mysql_url), wait=False)
    wait_until(lambda: server.status("/healthz") == 200)
    wait_until(lambda: server.metric("lockyard_database_up") == 0)
    wait_until(lambda: server.metric("lockyard_db_connection_errors_total") >= 1)
    assert server.metric("lockyard_db_connection_timeouts_total") >= 1
    assert report(server) is None
    assert server.status("/readyz") == 503


def test_the_pause_after_a_failover_shows_while_it_lasts(
    start_server, database, mysql_url, connect
):
    server = start_server(mysql_url, "--failover-grace=4s")
    rpc = connect(server)
    rpc.acquire("before")
    assert server.metric("lockyard_grants_paused") == 0
    database.query(mysql_url, "UPDATE lockyard_meta SET epoch_primary = '/another'")
    call = rpc.locks.Acquire.start(name="after")
    wait_until(lambda: server.metric("lockyard_grants_paused") == 1)
    call.result()
    wait_until(lambda: server.metric("lockyard_grants_paused") == 0)
