from ipaddress import ip_address

import psutil
import pytest

from tests.deploy.sandbox import Image


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    """The manifests listen on 0.0.0.0 and on fixed ports."""
    addresses = [each for found in psutil.net_if_addrs().values() for each in found]
    ips = [ip_address(each.address) for each in addresses if each.family != psutil.AF_LINK]
    assert all(ip.is_loopback for ip in ips), "`make test-deploy` gives these tests their network"


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))
