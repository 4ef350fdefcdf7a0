"""The Lockyard client for asyncio. Errors and value classes are those of `lockyard`."""

from lockyard._client import Client, Election
from lockyard._lease import Acquiring, Lease
from lockyard._pool import Pool
from lockyard._watch import Watch

__all__ = ["Acquiring", "Client", "Election", "Lease", "Pool", "Watch"]
