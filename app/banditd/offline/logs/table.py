"""A log as a table: flags name its columns, and all the others are the context."""

import re
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.logs.base import Log, Row
from banditd.offline.logs.columns import UNIFORM, Columns
from banditd.offline.tables.batch import Batch, listed
from banditd.offline.tables.reader import read_batches
from banditd.offline.tables.values import ColumnTypes, check_case, first_true, identifiers, texts
from banditd.records.errors import Invalid, quoted
from banditd.records.limits import Limits
from banditd.records.logged import FORMAT, LoggedOutcome

_TRUTHS = {"true|yes": "1", "false|no": "0"}
_CONTEXTS_AT_ONCE = 1024


class TableLog(Log):
    def __init__(self, path: Path, flags: Columns) -> None:
        super().__init__(path)
        with closing(read_batches(path, flags.arm)) as batches:
            first = next(batches)
        self.unit = "line" if first.delimiter else "row"
        self._arms: list[Any] = flags.listed_arms(first)
        self._stated_propensity = flags.stated_propensity(first)
        self._columns = columns = (flags._replace(arms=None) if self._arms else flags).spelled_as_in(first)
        self._context = [name for name in first.cells.column_names if name not in (*columns.roles, *columns.ignore)]
        self._numbers = [name for name in (columns.reward, columns.propensity, columns.position) if name]
        self._types = ColumnTypes(categorical=columns.categorical, numeric=self._numbers, decimal=columns.decimal)
        self._infers_arms = not (self._arms or columns.arms)
        self._first_slot = 1
        if self._infers_arms or columns.position:
            self._scan()

    def _scan(self) -> None:
        """Finds what no single row tells: all the arms, and whether slots count from 0 or 1."""
        spellings: dict[str, str] = {}
        for batch in read_batches(self.path, self._columns.arm):
            if self._columns.position and 0 in self._slot_numbers(batch):
                self._first_slot = 0
            if self._infers_arms:
                self._note_arms(batch, spellings)
        self._arms = self._arms or sorted(spellings.values())

    def _note_arms(self, batch: Batch, spellings: dict[str, str]) -> None:
        check_case(batch, self._columns.arm, self._played(batch), spellings)
        if len(spellings) > (most := Limits().max_arms):
            raise Invalid(
                f"{self.path}: column {quoted(self._columns.arm)} has more than {most:,} different arms. Name the "
                "column that lists each row's offered arms with --arms.",
                "bad_table",
            )

    def notes(self) -> list[str]:
        numbers = [name for name in self._context if self._types.is_numeric.get(name)]
        kinds = {
            "Arms, taken to be on offer in every row": self._arms,
            "Numbers": numbers,
            "Categories": [name for name in self._context if name not in numbers],
        }
        notes = [f"{kind}: {listed(names)}" for kind, names in kinds.items() if names]
        if stated := self._stated_propensity:
            notes.append(f"Propensity, in every row: {'1 / the arms on offer' if stated == UNIFORM else stated}")
        return notes

    def rows(self) -> Iterator[Row]:
        columns = self._columns
        for batch in read_batches(self.path, columns.arm):
            count, cells = len(batch.lines), self._typed(batch, self._context + self._numbers)
            _require(batch, columns.reward, cells[columns.reward], "reward")
            offered = self._offered(batch, columns.arms) if columns.arms else [self._arms] * count
            fields = zip(
                batch.lines.tolist(),
                _contexts(cells.select(self._context), count),
                offered,
                self._played(batch).to_pylist(),
                cells[columns.propensity].to_pylist() if columns.propensity else self._propensities(offered),
                cells[columns.reward].to_pylist(),
                self._slot_numbers(batch) if columns.position else [self._first_slot] * count,
                strict=True,
            )
            for line, context, arms, arm, propensity, reward, slot_number in fields:
                slot = slot_number - self._first_slot
                outcome = LoggedOutcome(
                    format=FORMAT, context=context, arms=arms, arm=arm, propensity=propensity, reward=reward, slot=slot
                )
                yield Row(line, outcome)

    def _propensities(self, offered: list[list[Any]]) -> list[float | None]:
        stated = self._stated_propensity
        if isinstance(stated, str):
            # An empty offer is refused later, with its line.
            return [1 / max(len(arms), 1) for arms in offered]
        return [stated] * len(offered)

    def _typed(self, batch: Batch, names: list[str]) -> pa.Table:
        cells, reward = batch.cells.select(names), self._columns.reward
        if reward in names:
            rewards = texts(batch, reward)
            for words, number in _TRUTHS.items():
                rewards = pc.replace_substring_regex(rewards, f"(?i)^({words})$", number)
            if batch.delimiter or not rewards.equals(texts(batch, reward)):
                cells = cells.set_column(names.index(reward), reward, rewards)
        return self._types.typed(batch._replace(cells=cells))

    def _played(self, batch: Batch) -> pa.ChunkedArray:
        cells = texts(batch, self._columns.arm)
        _require(batch, self._columns.arm, cells, "arm")
        return identifiers(cells)

    def _slot_numbers(self, batch: Batch) -> list[int]:
        name = self._columns.position
        assert name
        cells = identifiers(texts(batch, name))
        whole = pc.fill_null(pc.match_substring_regex(cells, r"^[0-9]{1,4}$"), False)
        if (row := first_true(pc.invert(whole))) is not None:
            raise batch.fault(row, name, "is not a position. Number the places on the page from 0 or from 1.")
        return list(cells.cast(pa.int64()).to_pylist())

    def _offered(self, batch: Batch, name: str) -> list[list[Any]]:
        is_list = pa.types.is_nested(batch.cells[name].type)
        cells = batch.cells[name] if is_list else texts(batch, name)
        _require(batch, name, cells, "list of arms")
        return [list(map(str, cell)) if is_list else _split(cell) for cell in cells.to_pylist()]


def _require(batch: Batch, name: str, cells: pa.ChunkedArray, what: str) -> None:
    if (row := first_true(pc.is_null(cells))) is not None:
        raise batch.fault(row, name, f"means a missing {what}. Write it there, or delete the row.")


def _contexts(cells: pa.Table, count: int) -> Iterator[dict[str, Any] | None]:
    if not cells.num_columns:
        yield from [None] * count
        return
    for part in cells.to_batches(_CONTEXTS_AT_ONCE):
        names, columns = part.schema.names, [column.to_pylist() for column in part.columns]
        for values in zip(*columns, strict=True):
            yield {name: value for name, value in zip(names, values, strict=True) if value is not None}


@lru_cache(256)
def _split(cell: str) -> list[str]:
    """A list as JSON or Python writes it, or ids with bars, semicolons, commas or spaces between."""
    try:
        return list(map(str, msgspec.json.decode(cell, type=list[str | int])))
    except msgspec.DecodeError:
        inner = re.sub(r"^[\[({](.*)[\])}]$", r"\1", cell)
    separator = next((mark for mark in "|;," if mark in inner), None)
    return [arm for part in inner.split(separator) if (arm := part.strip().strip("'\""))]
