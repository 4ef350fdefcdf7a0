"""The pool file: what it may say, and how that becomes pool specifications."""

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from yaml import Node, SequenceNode

from lockyard import PoolSpec, ResourceSpec
from lockyard.cli.durations import parse_duration
from lockyard.cli.payloads import MAX_PAYLOAD_BYTES
from lockyard.cli.yaml_text import Fault, comment_after, compose, entries, is_blank, line_of, text

# A file is applied in one request, and a request has at most this size.
MAX_FILE_BYTES = 4 << 20
_MAX_NAME_CHARS = 255
_MAX_LABELS = 32
_MAX_COUNT = 2**32 - 1
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_Reader = Callable[[Node, str], Any]


def read_pools(file: BinaryIO) -> list[tuple[int, PoolSpec]]:
    """Each pool of the file, after the line where it begins. Raises Fault."""
    data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise Fault(data.count(b"\n") + 1, f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
    root = compose(data, MAX_FILE_BYTES)
    pools = root and _fields(root, "the file", {"pools": _named}).get("pools")
    if not pools:
        raise Fault(root or 1, "no pools; the file must have 'pools:' with at least one under it")
    return [(line_of(key), _pool(name, node)) for name, (key, node) in pools.items()]


def _pool(name: str, node: Node) -> PoolSpec:
    settings = _fields(node, f"pool '{name}'", _POOL_FIELDS)
    if "resources" in settings:
        # Otherwise a new pool with max_size and no resources yet would lend slots.
        settings.setdefault("kind", "resources")
    if settings.get("kind") == "slots":
        for key, _ in entries(node, "a pool"):
            if _setting_name(key) not in ("kind", "max_size"):
                raise Fault(key, f"a pool of slots cannot have {_setting_name(key)}")
    resources = settings.pop("resources", [])
    return PoolSpec(name, settings, resources)


def _resources(node: Node, what: str) -> list[ResourceSpec]:
    readers: dict[str, _Reader] = {"labels": _labels, "payload": _payload}
    return [
        ResourceSpec(name, **_fields(body, f"resource '{name}'", readers))
        for name, (_, body) in _named(node, what).items()
    ]


def _setting_name(key: Node) -> str:
    return re.sub("[- ]", "_", text(key, "a setting's name").lower())


def _fields(node: Node, what: str, readers: Mapping[str, _Reader]) -> dict[str, Any]:
    """A mapping whose keys are ours, and so may be in any letter case."""
    fields = {}
    for key, value in entries(node, what):
        name = _setting_name(key)
        if name not in readers:
            raise Fault(key, _unknown(name, what, list(readers)))
        if name in fields:
            raise Fault(key, f"{name} is given twice in {what}")
        fields[name] = readers[name](value, name)
    return fields


def _unknown(name: str, what: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(name, known, n=1)
    # A key that looks like no setting may be a stray piece of a payload, so it is not shown.
    if nearest and name.isidentifier():
        return f"unknown setting '{name}' in {what}; did you mean {nearest[0]}?"
    return f"unknown setting in {what}, which can have: {', '.join(known)}"


def _named(node: Node, what: str) -> dict[str, tuple[Node, Node]]:
    """A mapping whose keys are the user's, and so stay exact."""
    named: dict[str, tuple[Node, Node]] = {}
    for key, value in entries(node, what):
        name = text(key, f"a name in {what}")
        if not 1 <= len(name) <= _MAX_NAME_CHARS:
            raise Fault(key, f"a name in {what} must have 1 to {_MAX_NAME_CHARS} characters")
        if name in named:
            first = line_of(named[name][0])
            raise Fault(key, f"'{name}' is given twice in {what}, first on line {first}")
        named[name] = key, value
    return named


def _labels(node: Node, what: str) -> dict[str, str]:
    labels = {}
    for name, (key, value) in _named(node, what).items():
        labels[name] = text(value, "a label")
        if len(labels) > _MAX_LABELS:
            raise Fault(key, f"more than {_MAX_LABELS} labels")
        if len(labels[name]) > _MAX_NAME_CHARS:
            raise Fault(value, f"label '{name}' is longer than {_MAX_NAME_CHARS} characters")
        if comment_after(value) not in ("", "#"):
            raise Fault(
                value, f"label '{name}' would be cut at #; quote it, or put a space after the #"
            )
    return labels


def _payload(node: Node, what: str) -> str:
    payload = text(node, what)
    if comment_after(node):
        raise Fault(node, "the payload would be cut at #; put it in quotes")
    if len(payload.encode()) > MAX_PAYLOAD_BYTES:
        raise Fault(node, f"the payload is larger than {MAX_PAYLOAD_BYTES} bytes")
    return payload


def _makes(node: Node, what: str) -> list[dict[str, str]]:
    if not isinstance(node, SequenceNode) or any(map(is_blank, node.value)):
        raise Fault(node, f"{what} must be a list of sets of labels, such as [{{os: linux}}]")
    return [_labels(sort, f"an item of {what}") for sort in node.value]


def _count(node: Node, what: str) -> int:
    digits = text(node, what)
    if not re.fullmatch("[0-9]{1,10}", digits) or int(digits) > _MAX_COUNT:
        raise Fault(node, f"{what} must be a whole number from 0 to {_MAX_COUNT}")
    return int(digits)


def _duration(node: Node, what: str) -> float:
    try:
        return parse_duration(text(node, what))
    except ValueError as error:
        raise Fault(node, f"{what} {error}") from None


def _truth(node: Node, what: str) -> bool:
    word = text(node, what).lower()
    if word not in _TRUTH:
        raise Fault(node, f"{what} must be true or false")
    return _TRUTH[word]


def _kind(node: Node, what: str) -> str:
    word = text(node, what).lower()
    if word not in ("slots", "resources"):
        raise Fault(node, f"{what} must be slots or resources")
    return word


_POOL_FIELDS: dict[str, _Reader] = {
    "kind": _kind,
    "max_size": _count,
    "min_idle": _count,
    "cleaning": _truth,
    "makes": _makes,
    "max_lifetime": _duration,
    "idle_timeout": _duration,
    "max_uses": _count,
    "max_failures": _count,
    "retry_delay": _duration,
    "check_interval": _duration,
    "create_interval": _duration,
    "resources": _resources,
}
