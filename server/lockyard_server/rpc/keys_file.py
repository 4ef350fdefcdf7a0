"""The file of API keys. Any word in it may be a secret, so no error quotes one."""

import re
from hashlib import sha256
from pathlib import Path

import yaml

from lockyard._security import MAX_FILE_BYTES, check_api_key, read_file
from lockyard.cli.yaml_text import Fault, compose, entries, text

from ..core.limits import MAX_NAME_CHARS, MAX_PREFIXES_PER_KEY
from .rights import Rights, Role, outermost

_FIELDS = ("name", "key", "sha256", "role", "prefixes")
_ROLES = {role.name.lower(): role for role in Role}


def read_keys(path: Path) -> dict[bytes, Rights]:
    """By the SHA-256 of the key. Raises ValueError."""
    try:
        return _keys(compose(read_file(path), 4 * MAX_FILE_BYTES))
    except Fault as fault:
        raise ValueError(f"{path}, line {fault.line}: {fault}") from None


def _keys(document: yaml.Node | None) -> dict[bytes, Rights]:
    listed = document and _fields(document, "the file", ("keys",)).get("keys")
    if not isinstance(listed, yaml.SequenceNode):
        raise Fault(listed or 1, "the file needs a list under 'keys:'; for none, write 'keys: []'")
    keys: dict[bytes, Rights] = {}
    for entry in listed.value:
        fields = _fields(entry, "an entry", _FIELDS)
        digest = _digest(entry, fields)
        if digest in keys:
            raise Fault(entry, "an earlier entry has the same key")
        keys[digest] = _rights(entry, fields)
    return keys


def _fields(node: yaml.Node, what: str, allowed: tuple[str, ...]) -> dict[str, yaml.Node]:
    fields: dict[str, yaml.Node] = {}
    for label, value in entries(node, what):
        field = text(label, "a field's name").lower()
        # Ignoring a misspelt "prefixes" would give the key every name.
        if field not in allowed:
            raise Fault(label, f"unknown field; {what} can have {', '.join(allowed)}")
        if field in fields:
            raise Fault(label, f"{field} is given twice")
        fields[field] = value
    return fields


def _digest(entry: yaml.Node, fields: dict[str, yaml.Node]) -> bytes:
    if ("key" in fields) == ("sha256" in fields):
        raise Fault(entry, "an entry needs either key or sha256")
    if node := fields.get("key"):
        try:
            return sha256(check_api_key(text(node, "key").strip(), "key").encode()).digest()
        except ValueError as error:
            raise Fault(node, str(error)) from None
    digits = text(fields["sha256"], "sha256").strip()
    if not re.fullmatch("[0-9a-fA-F]{64}", digits):
        raise Fault(fields["sha256"], "sha256 must be 64 hexadecimal digits")
    if bytes.fromhex(digits) == sha256().digest():
        raise Fault(fields["sha256"], "sha256 is that of an empty key")
    return bytes.fromhex(digits)


def _rights(entry: yaml.Node, fields: dict[str, yaml.Node]) -> Rights:
    for field in ("name", "role"):
        if field not in fields:
            raise Fault(entry, f"an entry needs a {field}")
    name = text(fields["name"], "name")
    if not (0 < len(name) <= MAX_NAME_CHARS and name.isprintable()):
        raise Fault(fields["name"], f"name must be 1 to {MAX_NAME_CHARS} printable characters")
    role = _ROLES.get(text(fields["role"], "role").lower())
    if role is None:
        raise Fault(fields["role"], "role must be observe, use or administer")
    if "prefixes" not in fields:
        return Rights(name, role)
    node = fields["prefixes"]
    if not (isinstance(node, yaml.SequenceNode) and 0 < len(node.value) <= MAX_PREFIXES_PER_KEY):
        raise Fault(
            node,
            f"prefixes must be a list of 1 to {MAX_PREFIXES_PER_KEY}, such as [ci/]; "
            "leave it out to cover every name",
        )
    return Rights(name, role, outermost(map(_prefix, node.value)))


def _prefix(node: yaml.Node) -> str:
    prefix = text(node, "a prefix")
    if not 0 < len(prefix) <= MAX_NAME_CHARS:
        raise Fault(node, f"a prefix must have 1 to {MAX_NAME_CHARS} characters")
    if prefix.endswith("*"):
        raise Fault(node, "a prefix is not a pattern: leave out the *")
    return prefix
