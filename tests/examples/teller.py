"""Moves money between accounts under `lock_all`. Usage: teller.py ADDRESSES DB_URL SEED FENCED

On SIGUSR1 it stops itself once between reading balances and writing them. SIGTERM ends it.
"""

import os
import random
import signal
import sys
from contextlib import suppress

import lockyard
from tests.harness.database import Database

ACCOUNTS = 50


def transfer(database, source, target, token, pause):
    """With a token, this is the recipe of docs/locks.md. Without, every check passes."""
    cursor, balances = database.cursor(), {}
    for account in sorted((source, target)):
        # Claiming the row before reading it shuts out a former holder's late write.
        cursor.execute(
            "UPDATE accounts SET fence = %s WHERE id = %s AND fence <= %s", [token, account, token]
        )
        cursor.execute("SELECT balance FROM accounts WHERE id = %s", [account])
        (balances[account],) = cursor.fetchone()
    pause()
    balances[source] -= 7
    balances[target] += 7
    database.begin()
    for account, balance in balances.items():
        write = "UPDATE accounts SET balance = %s, writes = writes + 1 WHERE id = %s AND fence = %s"
        if not cursor.execute(write, [balance, account, token]):
            database.rollback()
            return
    database.commit()


def main(addresses, url, seed, fenced):
    signals, rng = set(), random.Random(seed)
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.add(received))

    def pause():
        if signal.SIGUSR1 in signals:
            signals.remove(signal.SIGUSR1)
            os.kill(os.getpid(), signal.SIGSTOP)

    with lockyard.Client(addresses) as client, Database.connect(url) as database:
        print("ready", flush=True)
        while signal.SIGTERM not in signals:
            pair = rng.sample(range(ACCOUNTS), 2)
            names = [f"account/{number}" for number in pair]
            with suppress(lockyard.LeaseLost), client.lock_all(names, ttl=1) as lease:
                transfer(database, *pair, lease.fencing_token if fenced == "True" else 0, pause)


if __name__ == "__main__":
    main(*sys.argv[1:])
