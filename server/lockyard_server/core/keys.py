"""A key is a name with one leading letter, which keeps locks and pools apart in one table."""

LOCK = "l"
POOL = "p"


def is_pool(key: str) -> bool:
    return key[0] == POOL


def name_of(key: str) -> str:
    return key[1:]


def describe(key: str) -> str:
    """For messages. `repr` keeps control characters away from terminals and logs."""
    return f"{'pool' if is_pool(key) else 'lock'} {name_of(key)!r}"
