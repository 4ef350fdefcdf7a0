from enum import StrEnum
from typing import NamedTuple


class Level(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "FAIL"


class Finding(NamedTuple):
    level: Level
    subject: str
    text: str


def judge(subject: str, facts: str, advice: str, level: Level) -> Finding:
    """The facts, with the advice if the level calls for it."""
    return Finding(level, subject, facts if level is Level.OK else f"{facts}: {advice}")
