"""A damaged URL, address or file is either understood or refused in one line without its secret."""

import random

import click
import pytest

from lockyard_server.addresses import parse_listen
from lockyard_server.command import locate_database
from lockyard_server.rpc.access import Access
from tests.harness.certificates import Authority
from tests.limits.malformed import mutate

_SECRET = "Zq7"
# What a command line can hold: no NUL, and bytes that are not UTF-8 as lone surrogates.
_TEXT = [*":/@[]?#%,.\\ \n\x1b\udcffé℀", "%00", "%ff", "//", "..", "::", "99999", "a" * 300]
_BYTES = [
    *(bytes([byte]) for byte in b"\0\t\r\n \xff\x1b:-[]{},&*!|>'\"%#?\\"),
    *(
        b"\xef\xbb\xbf",
        b"\n---\n",
        b"<<: ",
        b"&a [*a]",
        b"[" * 2000,
        b'"\\UFFFFFFFF"',
        b'"\\ud800"',
    ),
]
_KEYS = f"""\
keys:
  - name: ci
    key: {_SECRET}
    role: use
    prefixes: [ci/, "b/"]
  - {{name: ops, sha256: {"ab" * 32}, role: administer}}
"""


def try_mutations(whole, pieces, read, refusal, rounds=1000):
    chance, errors = random.Random(whole[:12]), {}
    for number in range(rounds):
        given = mutate(chance, whole, pieces)
        try:
            read(given)
        except refusal as error:
            errors[number, given] = error
    assert 0 < len(errors) < rounds
    for case, error in errors.items():
        assert str(error).isprintable(), case
        assert _SECRET not in str(error), case
        assert not isinstance(error, UnicodeError), case


def database(url, password_file=None):
    flags = {"db": url, "db_password_file": password_file, "db_tls": "auto", "db_ca": None}
    return locate_database(flags)


@pytest.mark.parametrize(
    "url", [f"mysql://user:{_SECRET}@db.example:3306,[::1]/locks", "sqlite:///data/locks.db"]
)
def test_database_urls(url):
    try_mutations(url, _TEXT, lambda text: str(database(text)), click.UsageError)


@pytest.mark.parametrize("address", ["localhost:7420", "[::1]:7420", "unix:/run/socket"])
def test_addresses_to_listen_on(address):
    try_mutations(address, _TEXT, lambda text: str(parse_listen(text)).encode(), ValueError)


def through_file(path, read):
    def write_and_read(data):
        path.write_bytes(data)
        read(path)

    return write_and_read


def test_password_files(tmp_path):
    read = through_file(tmp_path / "password", lambda p: database("mysql://u@h/d", p).password())
    try_mutations(f"{_SECRET}é\n".encode(), _BYTES, read, click.UsageError, 300)


def test_files_of_keys(tmp_path):
    read = through_file(tmp_path / "keys.yaml", lambda path: Access(api_keys_file=path))
    try_mutations(_KEYS.encode(), _BYTES, read, ValueError)


@pytest.mark.parametrize("part", [0, 1], ids=["certificate", "key"])
def test_pem_files(part, tmp_path):
    files = Authority(tmp_path).issue("server")
    read = through_file(files[part], lambda _: Access(*files))
    try_mutations(files[part].read_bytes(), _BYTES, read, ValueError, 200)
