"""Building commits by hand."""

from lockyard_server.core.claim import HELD, WRITE, Claim
from lockyard_server.store import Commit, Want


def claim(seq, **fields):
    defaults = {"state": HELD, "mode": WRITE, "owner": "someone", "ttl_us": 60_000_000}
    return Claim(f"id{seq}", seq, **{**defaults, "lock_time_us": 0, "queued_us": 0, **fields})


def plan(session, claims=None, *, keys=(), **fields):
    """A commit, on the names as they are now, that stamps and writes `claims`: {key: [claim]}."""
    claims = claims or {}
    loaded = session.load([Want(key) for key in {*claims, *keys}])
    expected = {key: snapshot.version for key, snapshot in loaded.snapshots.items()}
    base = max(loaded.now_us, loaded.floor)
    rows = {(key, each.seq): each for key, those in claims.items() for each in those}
    defaults = {
        "expected": expected,
        "base": base,
        "epoch": loaded.epoch,
        "from_us": loaded.now_us,
        "until_us": loaded.now_us + 60_000_000,
        "version": max(base, *expected.values()) + 1,
        "revised": set(),
        "configs": {},
        "claims": rows,
        "resources": {},
        "stamped": {each: each.lock_time_us for each in rows.values()},
        "history": [],
    }
    return Commit(**defaults | fields)


def put(session, *args, **fields):
    """Returns the stamp."""
    return session.commit(plan(session, *args, **fields))


def remove(session, key, *seqs):
    commit = plan(session, keys=[key])
    commit.claims = dict.fromkeys((key, seq) for seq in seqs)
    session.commit(commit)


def load(session, key):
    return session.load([Want(key)]).snapshots[key]
