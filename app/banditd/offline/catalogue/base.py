"""What the readers of each kind of file share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import Any, NamedTuple

from banditd.records.errors import Invalid, quoted


class Flags(NamedTuple):
    id: str = "id"
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    decimal: str | None = None
    zone: tzinfo | None = None
    """For times that name none."""
    campaigns: bool = False
    """The file lists campaigns, which are read as arms are."""
    numeric: Sequence[str] = ()
    lists: Sequence[str] = ()
    date_order: str | None = None

    @property
    def noun(self) -> str:
        return "campaign" if self.campaigns else "arm"


class Source(ABC):
    unit = "line"

    def __init__(self, path: Path, flags: Flags) -> None:
        self.path, self.flags = path, flags
        self.enclosed: dict[str, int] = {}
        """The ids of rows that a quote may have swallowed, each with that quote's line, once the arms are read."""

    @abstractmethod
    def arms(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each arm's line, and its fields as the API takes them, not yet validated."""

    @abstractmethod
    def notes(self) -> Iterator[str]:
        """How the columns or keys were understood, once the arms have been read."""

    def location(self, line: int, arm: object = None) -> str:
        return f"{self.path}, {self.unit} {line}" + ("" if arm in (None, "") else f", {self.flags.noun} {quoted(arm)}")

    def fault(self, line: int, arm: object, problem: object) -> Invalid:
        return Invalid(f"{self.location(line, arm)}: {problem}", "bad_table")
