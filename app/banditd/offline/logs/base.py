"""What every reader of logs offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from banditd.records.errors import Invalid
from banditd.records.logged import LoggedArm, LoggedOutcome


class Row(NamedTuple):
    line: int
    outcome: LoggedOutcome
    stands_for: float = 1.0
    """How many rows this one represents: more than 1 if the log kept only a sample."""


class Reading(NamedTuple):
    """What a row without an id is known by. Not `arms` or `slot`: in a table, a later row can change those."""

    time: datetime | None
    context: Any
    arm: str
    propensity: float | None
    reward: float

    @classmethod
    def of(cls, outcome: LoggedOutcome) -> Self:
        return cls(outcome.time, outcome.context, str(outcome.arm), outcome.propensity, outcome.reward)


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

    def first_release_readings(self) -> Iterator[Reading]:
        """The rows as the first release read and imported them, if that may differ from `rows`, once it has run."""
        return iter(())

    def contexts_in_keys(self) -> Iterator[dict[str, Any]]:
        """Each row's context as its import key has it, if that may differ from `rows`."""
        return iter(())

    def fault(self, line: int, problem: object) -> Invalid:
        return Invalid(f"{self.path}, {self.unit} {line}: {str(problem).rstrip('.')}.", "bad_log")


class WrappedLog(Log):
    """Another log, with its rows changed."""

    def __init__(self, log: Log) -> None:
        super().__init__(log.path)
        self._log, self.unit = log, log.unit

    def notes(self) -> list[str]:
        return self._log.notes()


def id_of(arm: str | int | LoggedArm) -> str | int:
    return arm.id if isinstance(arm, LoggedArm) else arm
