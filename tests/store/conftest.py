from contextlib import closing

import pytest

from lockyard_server.store import NewEpoch, parse_url
from lockyard_server.store.store import SessionManager


@pytest.fixture
def open_session(cleanup):
    """`open_session(url)` gives a connection to a store that is ready for commits."""

    def open_one(url):
        session = cleanup.enter_context(closing(SessionManager(parse_url(url)).connect()))
        session.prepare()
        session.begin_epoch(NewEpoch(False, 0, 0, 0))
        return session

    return open_one


@pytest.fixture
def session(db_url, open_session):
    return open_session(db_url)


@pytest.fixture
def other(db_url, open_session):
    return open_session(db_url)
