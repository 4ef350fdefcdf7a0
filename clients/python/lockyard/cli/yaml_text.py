"""YAML read as text, lists and mappings, with a line for every fault and no value in any error."""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml.reader import ReaderError

_MAX_DEPTH = 16
_COMMENT = re.compile(r" +(#\S?)")
_QUOTED = re.compile(r""" ?('.*'|".*")""")


class Fault(Exception):
    """What is wrong with a file, and on which line."""

    def __init__(self, where: yaml.Node | yaml.Event | int, cause: str) -> None:
        super().__init__(cause)
        self.line = where if isinstance(where, int) else line_of(where)


def line_of(part: yaml.Node | yaml.Event) -> int:
    assert part.start_mark is not None
    return int(part.start_mark.line) + 1


class _Composer(yaml.BaseLoader):
    """Refuses the syntax that would swallow the start of a value, and unbounded expansion."""

    def __init__(self, data: bytes, max_size: int) -> None:
        super().__init__(data)
        self._max_size = max_size
        self._depth = 0
        # Characters and nodes so far, counting an alias as all that it stands for.
        self._size = 0
        self._anchor_sizes: dict[str, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        size_before = self._size
        self._size += self._admit(event)
        if self._size > self._max_size:
            raise Fault(event, "the file is too large once its aliases are expanded")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor is not None:
            self._anchor_sizes.setdefault(event.anchor, self._size - size_before)
        return node

    def _admit(self, event: Any) -> int:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchor_sizes:
                raise Fault(event, "no such anchor; put a value that starts with * in quotes")
            return self._anchor_sizes[event.anchor]
        if event.tag is not None:
            raise Fault(event, "tags are not supported; put a value that starts with ! in quotes")
        if self._depth >= _MAX_DEPTH:
            raise Fault(event, "nested too deeply")
        if not isinstance(event, yaml.ScalarEvent):
            return 1
        if event.anchor is not None:
            raise Fault(
                event,
                "only mappings and lists can have anchors; "
                "put a value that starts with & in quotes",
            )
        return 1 + len(event.value)


def compose(data: bytes, max_size: int) -> yaml.Node | None:
    """The file's one document, or None if it has none."""
    try:
        return _Composer(data, max_size).get_single_node()
    except ReaderError as error:
        if error.encoding == "unicode":
            before = data.decode(errors="replace")[: error.position]
            raise Fault(before.count("\n") + 1, "a control character is not allowed") from None
        line = data.count(b"\n", 0, error.position) + 1
        raise Fault(line, "not valid UTF-8; save the file as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(error) from None
    except (ValueError, OverflowError):
        # PyYAML hands the digits of a \U escape to chr() unchecked.
        line = data.count(b"\n", 0, data.find(b"\\U")) + 1
        raise Fault(line, "an escape names no character") from None


def _syntax_fault(error: yaml.MarkedYAMLError) -> Fault:
    assert error.problem is not None
    assert error.problem_mark is not None
    line = error.problem_mark.line + 1
    if "'\\t'" in error.problem:
        return Fault(line, "YAML does not allow a tab here; use spaces")
    if "another document" in error.problem:
        return Fault(line, "a second document begins; put everything in one")
    # What PyYAML found may be part of a payload.
    expected, word, found = error.problem.partition("found")
    cause = (expected + word + _QUOTED.sub("", found)).removesuffix(", but found")
    if error.context_mark is not None:
        cause += f" ({_QUOTED.sub('', error.context or '')} on line {error.context_mark.line + 1})"
    return Fault(line, f"not valid YAML: {cause}")


def is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is None and not node.value


def text(node: yaml.Node, what: str) -> str:
    """A scalar exactly as typed."""
    if not isinstance(node, yaml.ScalarNode):
        raise Fault(node, f"{what} must be text; put it in quotes if it has brackets or a colon")
    if is_blank(node):
        raise Fault(node, f"{what} has no value; quote one that is empty or has a # or a comma")
    if node.style is None and node.start_mark.line != node.end_mark.line:
        raise Fault(node, f"{what} runs on to the next line; check the indentation, or quote it")
    if re.search("[\ud800-\udfff]", node.value):
        raise Fault(node, f"{what} has an escape for half a character; write it as \\UXXXXXXXX")
    return str(node.value)


def comment_after(node: yaml.Node) -> str:
    """The start of what YAML cut from the end of an unquoted scalar as a comment, if anything."""
    if not isinstance(node, yaml.ScalarNode) or node.style is not None:
        return ""
    end: Any = node.end_mark
    found = _COMMENT.match(end.buffer, end.pointer)
    return found[1] if found else ""


def entries(node: yaml.Node, what: str) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    """A mapping's keys and values. Nothing at all is an empty mapping."""
    if is_blank(node):
        return
    if not isinstance(node, yaml.MappingNode):
        raise Fault(node, f"{what} must be a mapping, with lines like 'name: value'")
    for key, value in node.value:
        if key.value == "<<" and key.style is None:
            raise Fault(key, "merge keys (<<) are not supported")
        yield key, value
