"""Settings under which a crash, or a second writer, can make the database take back a grant."""

from .session import Session

_NAMES = (
    "innodb_flush_log_at_trx_commit",
    "log_bin",
    "sync_binlog",
    "wsrep_on",
    "wsrep_provider",
    "group_replication_consistency",
    "group_replication_group_name",
    "group_replication_single_primary_mode",
)


def read_settings(session: Session) -> dict[str, str]:
    """Of a MySQL or MariaDB server. Those that it does not have are missing."""
    names = ",".join(f"'{name}'" for name in _NAMES)
    return dict(
        map(tuple, session.query(f"SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})"))
    )


def risks(settings: dict[str, str]) -> list[str]:
    """Each names a setting, and says what it should be."""
    found = []
    # MariaDB's 3 flushes even more often than 1.
    if (flush := settings["innodb_flush_log_at_trx_commit"]) not in ("1", "3"):
        found.append(
            f"innodb_flush_log_at_trx_commit is {flush}, so a crash loses commits: set it to 1"
        )
    # Recovery rolls back a transaction that the binary log does not have.
    if settings["log_bin"] == "ON" and (sync := settings["sync_binlog"]) != "1":
        found.append(f"sync_binlog is {sync}, so a crash loses commits: set it to 1")
    # In Percona XtraDB Cluster it is a setting of the session alone, and on unless that says not.
    has_provider = settings.get("wsrep_provider", "").lower() not in ("", "none")
    if settings.get("wsrep_on", "ON" if has_provider else "OFF") == "ON":
        found.append("wsrep_on is ON, and every Galera node takes writes: use a single primary")
    in_group = settings.get("group_replication_group_name")
    if in_group and settings.get("group_replication_single_primary_mode") == "OFF":
        found.append(
            "group_replication_single_primary_mode is OFF, so every node takes writes: set it to ON"
        )
    return found


def refusal(risks: list[str]) -> str:
    causes = "; ".join(risks)
    return f"the database could grant a lock twice: {causes} (or pass --accept-unsafe-database)"
