"""What every reader of logs offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from banditd.records.errors import Invalid
from banditd.records.logged import LoggedArm, LoggedOutcome


class Row(NamedTuple):
    line: int
    outcome: LoggedOutcome
    stands_for: float = 1.0
    """How many rows this one represents: more than 1 if the log kept only a sample."""


class Log(ABC):
    """A file that can be read again and again, in bounded memory."""

    unit = "line"

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def rows(self) -> Iterator[Row]: ...

    def notes(self) -> list[str]:
        """How the file was understood, once it has been read."""
        return []

    def fault(self, line: int, problem: object) -> Invalid:
        return Invalid(f"{self.path}, {self.unit} {line}: {str(problem).rstrip('.')}.", "bad_log")


def id_of(arm: str | int | LoggedArm) -> str | int:
    return arm.id if isinstance(arm, LoggedArm) else arm
