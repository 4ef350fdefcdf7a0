"""Bringing a cached name up to date after a commit that failed."""

import pytest

from lockyard_server.core.claim import WAITING, Claim, Mode
from lockyard_server.core.pool_config import Kind, PoolConfig
from lockyard_server.core.resource import Resource, Stage
from lockyard_server.engine.cache import Cache
from lockyard_server.store import Snapshot, Want, digest

CONFIG = PoolConfig(kind=Kind.RESOURCES)
SEQ = 7


@pytest.mark.parametrize("partly", [False, True])
@pytest.mark.parametrize("made", ["claim", "resource"])
def test_a_row_is_not_kept_because_its_seq_went_to_a_row_of_the_other_kind(made, partly):
    claim = Claim("id", SEQ, WAITING, Mode.NONE, "owner", 1, 1, 1)
    resource = Resource("r", SEQ, Stage.CREATING, 1)
    cache = Cache()
    pool = cache.take(["ppool"])["ppool"]
    cache.update(pool, Want("ppool"), Snapshot(5, 0, CONFIG))
    stored = Snapshot(8, 0, CONFIG)
    if made == "claim":
        pool.put(claim)
        resource.version, stored.resources = 8, [resource]
    else:
        pool.put_resource(resource)
        claim.version, stored.claims = 8, [claim]
    if partly:
        stored.present, stored.digest = {SEQ}, digest([*stored.claims, *stored.resources])

    assert cache.update(pool, Want("ppool", 5, (SEQ,)) if partly else Want("ppool"), stored)
    assert list(pool.claims.values()) == stored.claims
    assert list(pool.resources.values()) == stored.resources
