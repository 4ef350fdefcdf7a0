"""Only the fencing token protects against a holder that is frozen past its lease."""

import os
import signal
import subprocess
import sys

import pytest

from tests.examples.teller import ACCOUNTS
from tests.harness.process import spawn
from tests.harness.waiting import wait_until

OPENING = 1000


@pytest.mark.parametrize("fenced", [True, False])
def test_transfers_keep_the_total_with_fencing_and_not_without(
    database, mysql_url, start_server, pytestconfig, cleanup, fenced
):
    addresses = [start_server(mysql_url).address for _ in range(3)]
    bank = database.create_schema()
    database.query(
        bank, "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT, fence BIGINT, writes INT)"
    )
    rows = ",".join(f"({number}, {OPENING}, 0, 0)" for number in range(ACCOUNTS))
    database.query(bank, f"INSERT INTO accounts VALUES {rows}")

    def writes():
        return dict(database.query(bank, "SELECT id, writes FROM accounts"))

    def total():
        return database.query(bank, "SELECT SUM(balance) FROM accounts")[0][0]

    tellers = []
    for index in range(3):
        order = ",".join(addresses[index:] + addresses[:index])
        command = [sys.executable, "-m", "tests.examples.teller", order, bank, index, fenced]
        tellers.append(spawn(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE))
        cleanup.enter_context(tellers[-1])
        cleanup.callback(tellers[-1].kill)
    assert [teller.stdout.readline() for teller in tellers] == [b"ready\n"] * 3

    def freeze_past_the_lease(teller):
        teller.send_signal(signal.SIGUSR1)
        os.waitid(os.P_PID, teller.pid, os.WSTOPPED)
        # Every account is written again, so also those that the frozen teller had locked.
        before = writes()
        wait_until(lambda: all(n > before[account] for account, n in writes().items()), timeout=60)
        teller.send_signal(signal.SIGCONT)

    totals = set()
    # By chance a late write can leave the total as it was, so a loss gets many tries to show.
    for turn in range(3 if fenced else 20):
        freeze_past_the_lease(tellers[turn % 3])
        totals.add(total())
        if totals != {ACCOUNTS * OPENING}:
            break
    for teller in tellers:
        teller.terminate()
        assert teller.wait(30) == 0
    assert (totals | {total()} == {ACCOUNTS * OPENING}) == fenced
