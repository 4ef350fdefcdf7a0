import pytest


@pytest.fixture
def start_two(start_server):
    def start(first_url, second_url, *flags):
        servers = [start_server(url, *flags, wait=False) for url in (first_url, second_url)]
        for server in servers:
            server.wait_ready()
        return servers

    return start
