"""Finding the host that takes writes."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from .errors import Misconfigured, ReadOnly, StoreError, StoreUnavailable
from .location import Host, MySqlLocation
from .mysql import MySqlSession

# How long a search waits for the slowest host. A check of the set-up hears each one out.
_PATIENCE_S = 1.2


class Primary:
    def __init__(self, location: MySqlLocation) -> None:
        self._location, self.hosts = location, location.hosts
        self._host: Host | None = None

    def lost(self) -> None:
        """The next connection looks at every host again."""
        self._host = None

    def connect(self) -> MySqlSession:
        hosts = self.hosts
        if len(hosts) == 1:
            return MySqlSession(self._location, hosts[0])
        if host := self._host:
            with suppress(StoreError):
                return MySqlSession(self._location, host)
            self.lost()
        sessions = self.writable(_PATIENCE_S)
        try:
            best = max(sessions, key=_standing) if len(sessions) > 1 else sessions[0]
            sessions.remove(best)
        finally:
            for session in sessions:
                session.close()
        self._host = best.host
        return best

    def writable(self, patience_s: float | None = None) -> list[MySqlSession]:
        """A session on each host that takes writes. Raises StoreError if there is none."""
        outcomes = self._probe(patience_s)
        if sessions := [each for each in outcomes.values() if isinstance(each, MySqlSession)]:
            return sessions
        causes = "; ".join(f"{host}: {error}" for host, error in outcomes.items())
        refused = any(isinstance(error, Misconfigured) for error in outcomes.values())
        raise (Misconfigured if refused else StoreUnavailable)(f"no host takes writes ({causes})")

    def risks_of_replicas(self) -> list[str]:
        found = []
        for host, outcome in self._probe().items():
            if isinstance(outcome, MySqlSession):
                outcome.close()
            elif isinstance(outcome, ReadOnly):
                found += [f"on {host}, {risk}" for risk in outcome.risks]
        return found

    def _probe(self, patience_s: float | None = None) -> dict[Host, MySqlSession | BaseException]:
        hosts = self.hosts
        threads = ThreadPoolExecutor(len(hosts), "probe")
        probes = {threads.submit(MySqlSession, self._location, host): host for host in hosts}
        threads.shutdown(wait=False)
        answered, silent = wait(probes, patience_s)
        for probe in silent:
            probe.add_done_callback(_close)
        return {
            host: (p.exception() or p.result()) if p in answered else StoreUnavailable("no answer")
            for p, host in probes.items()
        }


def _close(probe: Future[MySqlSession]) -> None:
    if not probe.exception():
        probe.result().close()


def _standing(session: MySqlSession) -> tuple[int, bool]:
    """Ranks hosts that all take writes, as a deposed primary may seem to for a while."""
    epoch, is_recorded = session.stored_epoch()
    # A group makes a node writable only by electing it. A mere replica may be so by mistake.
    return epoch + (bool(session.group) and not is_recorded), is_recorded
