"""A batch of a table's rows, with the file and line of each for error messages."""

from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from banditd.records.errors import Invalid, quoted

BATCH_ROWS = 16_384
_SHOWN_NAMES = 20


class MissingColumn(Invalid):
    """A command may add which flag names the column."""


class Batch(NamedTuple):
    path: Path
    cells: pa.Table
    """From a text file, every cell as text. From Parquet, the file's own types."""
    lines: np.ndarray  # int [n]: where each row starts, from 1; in Parquet, the row's number
    delimiter: str | None
    """None for Parquet."""
    records: Sequence[dict[str, Any]] | None = None
    """From JSON lines, each row with its own types."""
    warnings: Sequence[str] = ()
    enclosed: Sequence[tuple[str, int]] = ()
    """For each line within quotes that could be a row: its id, and the line on which the quote's own row starts."""
    locate: Callable[[int], str] | None = None
    """From a line to its place in a message, where a reader can say more than the line."""

    @property
    def unit(self) -> str:
        return "line" if self.delimiter else "row"

    def location(self, row: int) -> str:
        return self.locate(self.lines[row]) if self.locate else f"{self.path}, {self.unit} {self.lines[row]}"

    def fault(self, row: int, column: str, problem: str) -> Invalid:
        """`problem` continues a sentence about the cell's value."""
        value = quoted(self.cells[column][row].as_py())
        return Invalid(f"{self.location(row)}: {value} in column {quoted(column)} {problem}", "bad_table")

    def column_named(self, name: str) -> str:
        return find_column(self.path, self.cells.column_names, name)

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.cells.column_names)

    def columns_matching(self, wanted: Sequence[str]) -> list[str]:
        """Each of `wanted` is a name, a pattern such as `user_*`, or several of these with commas between."""
        names = []
        for text in wanted:
            for part in [text] if self.has(text) else map(str.strip, text.split(",")):
                matches = matching(self.cells.column_names, part) if "*" in part else []
                names += matches or [self.column_named(part)]
        return names

    def take(self, rows: np.ndarray) -> "Batch":
        records = self.records and [self.records[row] for row in rows]
        return self._replace(cells=self.cells.take(rows), lines=self.lines[rows], records=records)

    def select(self, names: Sequence[str]) -> "Batch":
        return self._replace(cells=self.cells.select(names))


def folded(name: str) -> str:
    """A name without its case, and with spaces, hyphens and underscores made alike."""
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


def matching(names: Collection[str], pattern: str) -> list[str]:
    """The names that fit as they are spelled, or else in any case."""
    # Without the brackets, folding would turn _* into *.
    loosely = (name for name in names if fnmatchcase(folded(f"<{name}>"), folded(f"<{pattern}>")))
    return [name for name in names if fnmatchcase(name, pattern)] or list(loosely)


def find_column(path: Path, names: Sequence[str], wanted: str) -> str:
    """The file's spelling of a column's name."""
    matches = [wanted] if wanted in names else [name for name in names if folded(name) == folded(wanted)]
    if not matches:
        raise MissingColumn(f"{path} has no column {quoted(wanted)}. Its columns are {listed(names)}.", "bad_table")
    if len(matches) > 1:
        raise Invalid(f"In {path}, {quoted(wanted)} could be any of {listed(matches)}. Spell it exactly.", "bad_table")
    return matches[0]


def check_distinct(location: str, names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise Invalid(f"{location}: two columns are named {quoted(name)}. Rename one.", "bad_table")
        seen.add(name)


def listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _SHOWN_NAMES:,} more" if len(names) > _SHOWN_NAMES else ""
    return ", ".join(quoted(name, 40) for name in names[:_SHOWN_NAMES]) + rest
