"""What a server requires of a node each time that it connects, since any may be a new primary."""

from . import durability
from .errors import Misconfigured
from .mysql import MySqlSession
from .records import EPOCHS_PER_PRIMARY


class Vetting:
    def __init__(self, *, accepts_risks: bool) -> None:
        self._accepts_risks = accepts_risks
        # The latest primary that an epoch was seen to have begun on: its rank, and its name.
        self._latest = 0, ""

    def check(self, session: MySqlSession) -> None:
        """Raises StoreError."""
        if session.risks and not self._accepts_risks:
            raise Misconfigured(durability.refusal(session.risks))
        rank, node = self._latest
        if node not in ("", session.node) and 0 <= _rank(session) < rank:
            # Its tables show no change of primary, so nothing would pause for the leases it lacks.
            raise Misconfigured(
                f"{session.host} is a former primary, and lacks what its successor has granted: "
                "make it a read-only replica, or to go on from it, restart the servers as after "
                "a restore"
            )

    def note(self, session: MySqlSession) -> None:
        """Before each use of a connection. It makes a query only until the epoch is the node's."""
        if session.node != self._latest[1] and (rank := _rank(session)) >= self._latest[0]:
            self._latest = rank, session.node


def _rank(session: MySqlSession) -> int:
    """How many primaries there have been up to this one; -1 unless its own tables name it."""
    number, is_own = session.stored_epoch()
    return number // EPOCHS_PER_PRIMARY if is_own else -1
