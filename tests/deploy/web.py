from contextlib import closing
from http.client import HTTPConnection

# Stands in for a pod's address: a listener on 127.0.0.1 does not answer on it.
POD_IP = "127.0.0.2"


def get(host, port, path):
    """The status and the body, or None and nothing while nobody listens."""
    with closing(HTTPConnection(host, port, timeout=30)) as http:
        try:
            http.request("GET", path)
            response = http.getresponse()
            return response.status, response.read()
        except ConnectionError:
            return None, b""


def answers(container, port, path):
    assert container.running, container.log()
    return get(POD_IP, port, path)[0] == 200
