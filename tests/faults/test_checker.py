"""The checker must be able to fail."""

import pytest

from tests.faults.checker import Grant, History, unfair, violations
from tests.faults.layout import RESOURCES, SLOTS

R = RESOURCES[0]


def history(*rows):
    """Each row: token, holds, start, end, and the condition of its release."""
    grants = (
        Grant(str(index), token, holds, start - 0.1, start, end, returned)
        for index, (token, holds, start, end, returned) in enumerate(rows)
    )
    return History({grant.owner: grant for grant in grants})


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([(1, {"x": "write"}, 0, 2, "good"), (2, {"x": "read"}, 1, 3, "good")], "in force"),
        ([(2, {"x": "write"}, 0, 1, "good"), (1, {"x": "write"}, 2, 3, "good")], "in force"),
        ([(2, {"x": "write"}, 0, 1, "good"), (1, {"x": "write"}, 2, None, None)], "in force"),
        ([(1, {"x": "read"}, 0, 1, "good"), (1, {"x": "read"}, 2, 3, "good")], "share a token"),
        ([(1, {SLOTS: 3}, 0, 2, "good"), (2, {SLOTS: 3}, 1, 3, "good")], "6 slots"),
        ([(1, {R: "use"}, 0, 1, "dirty"), (2, {R: "use"}, 2, 3, "good")], "dirty"),
        ([(1, {R: "clean"}, 0, 1, None), (2, {R: "use"}, 2, 3, "good")], "dirty"),
    ],
)
def test_each_kind_of_violation_is_found(rows, complaint):
    (found,) = violations(history(*rows))
    assert complaint in found


def test_overtaking_is_found_and_sharing_is_allowed():
    fine = history(
        (1, {"x": "read"}, 0, 3, "good"),
        (2, {"x": "read"}, 1, 2, "good"),
        (3, {"x": "write"}, 4, 5, "good"),
    )
    assert violations(fine) == []
    assert not list(unfair(fine, "x", [["1", "0", "2"]]))
    assert list(unfair(fine, "x", [["2", "0"]]))
