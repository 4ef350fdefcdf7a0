import json
from dataclasses import replace
from datetime import timedelta

from click.testing import CliRunner

import lockyard
from lockyard.cli.top import top
from tests.harness.waiting import wait_until

HOSTILE = "[red]a\x1b[2J\nb\u202e"
ESCAPED = r"[red]a\x1b[2J\nb\u202e"


def test_ls_and_show_give_holders_and_the_queue(cli, client, name):
    with client.lock(name) as lease:
        cli.start("run", "--read", "--owner", "next in line", name, "--", "true").says("waiting")
        _, row = cli.ok("ls", name).splitlines()
        assert row.split()[:2] + row.split()[3:] == [name, "write", "1", "the", "test"]
        holding, waiting = cli.ok("show", name).splitlines()[-2:]
        assert holding.split()[:5] == ["holding", "the", "test", "write", str(lease.fencing_token)]
        assert waiting.split()[:5] == ["waiting", "next", "in", "line", "read"]
        [listed] = cli.json("ls", name)
        assert listed["holders"][0]["fencing_token"] == lease.fencing_token
        assert cli.json("show", name)["waiters"][0]["owner"] == "next in line"


def test_a_free_lock_is_shown_as_free(cli, name):
    assert cli.ok("show", name) == f"{name}: free\n"
    assert cli.json("ls", name) == []


def test_a_name_that_the_locale_cannot_show_is_spelled_out(cli, client, name):
    client.lock(f"{name}/錠")
    assert r"\u9320" in cli.ok("ls", name, env={"PYTHONIOENCODING": "latin-1"})


def test_other_peoples_text_cannot_drive_the_terminal(cli, client, name):
    name += HOSTILE
    client.lock(name, owner=HOSTILE, value=HOSTILE)
    assert cli.json("show", name)["holders"][0]["owner"] == HOSTILE
    for output in [
        cli.ok("ls", name),
        cli.ok("show", name),
        cli.ok("top", name),
        cli.fails(75, "run", "--timeout", "0", name, "--", "true"),
        cli.ok("revoke", name, "--force", "--reason", HOSTILE),
        wait_until(lambda: (listed := cli.ok("history", name)).count("\n") > 1 and listed),
    ]:
        assert ESCAPED in output
        assert output.replace("\n", "").isprintable()


def test_watch_gives_the_state_and_then_each_change(cli, client, name):
    for_people, for_programs = cli.start("watch", name), cli.start("watch", name, "--json")

    def wait_for_lines(count):
        wait_until(lambda: all(w.stdout.count("\n") == count for w in (for_people, for_programs)))

    wait_for_lines(1)
    with client.lock(name):
        wait_for_lines(2)
    wait_for_lines(3)
    events = map(json.loads, for_programs.stdout.splitlines())
    assert [event["lock"]["holder_count"] for event in events] == [0, 1, 0]
    assert "held to write by the test" in for_people.stdout.splitlines()[1]


def test_revoke_keeps_the_lock_taken_and_the_token_is_no_longer_current(cli, client, name):
    token = client.lock(name).detach().fencing_token
    assert cli.ok("check-token", name, token) == "current\n"
    assert "the test" in cli.ok("revoke", name, "--reason", "stuck")
    assert client.get(name).holders[0].revoked
    assert cli.start("check-token", name, token).status == 1


def test_a_forced_revoke_frees_the_lock_says_the_risk_and_is_in_the_history(cli, client, name):
    client.lock(name).detach()
    done = cli.start("revoke", name, "--force", "--reason", "host is gone")
    assert done.status == 0
    assert "may still be at work" in done.stderr
    assert not client.get(name).holders
    [entry] = wait_until(lambda: cli.json("history", "--prefix", name))
    assert (entry["outcome"], entry["owner"]) == ("revoked", "the test")
    assert "host is gone" in entry["reason"]


def test_revoking_what_nobody_holds_fails(cli, name):
    assert "nobody holds" in cli.fails(66, "revoke", name, "--reason", "typo")


def test_a_resource_can_be_revoked(cli, name, phones):
    token = phones.checkout(resource="pixel").detach().fencing_token
    cli.ok("check-token", "--pool", name, token)
    cli.ok("revoke", "--pool", name, "pixel", "--force", "--reason", "needed")
    assert phones.get().in_use == 0
    wait_until(lambda: "needed" in cli.ok("history", "--pool", name, "pixel"))


def test_top_ranks_locks_and_pools_together(cli, client, name, phones):
    phones.checkout(2)
    client.lock(f"{name}/lock")
    cli.start("pool", "run", name, "--", "true").says("waiting")
    for _ in range(2):
        cli.start("run", f"{name}/lock", "--", "true").says("waiting")
    wait_until(lambda: client.get(f"{name}/lock").waiter_count == 2)
    view = cli.json("top", name)
    assert [(row["kind"], row["waiters"]) for row in view["queues"]] == [("lock", 2), ("pool", 1)]
    assert [row["kind"] for row in view["holders"]] == ["pool", "lock"]
    assert "holders: 2  waiters: 3" in cli.ok("top", name)


def test_top_ranks_holders_of_listings_that_were_made_at_different_times(
    server, client, name, phones, monkeypatch
):
    client.lock(f"{name}/lock")
    phones.checkout()
    pool = phones.get()
    later = replace(pool, now=pool.now + timedelta(hours=1))
    monkeypatch.setattr(lockyard.Client, "pools", lambda *_: [later])
    view = json.loads(CliRunner().invoke(top, [name, "--json", "--server", server.address]).stdout)
    assert [row["kind"] for row in view["holders"]] == ["lock", "pool"]
