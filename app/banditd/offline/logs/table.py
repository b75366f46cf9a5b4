"""A log as a table: flags name its columns, and all the others are the context."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.logs.base import Log, Reading, Row
from banditd.offline.logs.columns import BLANK_REWARD_ADVICE, Columns
from banditd.offline.logs.table_arms import ArmColumns
from banditd.offline.tables.batch import Batch, folded, listed
from banditd.offline.tables.features import FeatureColumns
from banditd.offline.tables.table import Table
from banditd.offline.tables.times import TimeColumn, in_utc, usual_time_columns
from banditd.offline.tables.values import ColumnTypes, first_true, identifiers, texts, with_answers_as_numbers
from banditd.records.errors import Invalid, quoted
from banditd.records.logged import FORMAT, LoggedOutcome

_WHOLE_CONTEXT = ("context", "features")
_ROWS_AT_ONCE = 1024


class TableLog(Log):
    def __init__(self, path: Path, flags: Columns, *, is_json: bool = False) -> None:
        super().__init__(path)
        self._table = Table(path, flags.arm, is_json=is_json)
        first = self._table.first
        self.unit, arms = first.unit, flags.listed_arms(first)
        self.stated = flags.stated_propensity(first)
        """The rows lack a propensity that a flag states."""
        self.columns = columns = (flags._replace(arms=None) if arms else flags).spelled_as_in(first)
        self._numbers = [name for name in (columns.reward, columns.propensity, columns.position) if name]
        names = [name for name in first.cells.column_names if name not in (*columns.roles, *columns.ignore)]
        self._arms = ArmColumns(columns, arms)
        self._context = FeatureColumns(first, names, columns.kinds, self._numbers, lone_t_is_true=True)
        self._time, self._first_slot, self._blank_rewards, self._lacks_zone = columns.time, 1, 0, False
        for batch in self._table.batches():
            if columns.position and 0 in self._slot_numbers(batch):
                self._first_slot = 0
            self._arms.scan(batch)
            self._context.scan(batch)
        if self._arms.totals_row and self._ends_with_a_sum():
            raise self._arms.totals_row

    def _ends_with_a_sum(self) -> bool:
        """Or with no reward, as where a spreadsheet has summed another column."""
        typed = (self._typed(batch, self._context.to_type, self._context.types) for batch in self._table.batches())
        rewards = np.concatenate([cells[self.columns.reward].to_numpy() for cells in typed])
        last = rewards[-1]
        return math.isnan(last) or (last != 0 and math.isclose(last, np.nansum(rewards[:-1]), rel_tol=0.01))

    def find_times(self) -> None:
        """Without a flag that names their column, takes the one with a usual name. It stays in the context."""
        usual = [name for name in usual_time_columns(self._table.first) if name not in self.columns.roles]
        if not self._time and len(usual) != 1:
            names = listed(usual or self._table.first.cells.column_names)
            raise Invalid(f"Name the column of times in {self.path} with --time, as one of {names}.", "bad_table")
        self._time = self._time or usual[0]

    def notes(self) -> list[str]:
        arms = self._arms.always_offered
        notes = [f"Arms, taken to be on offer in every row: {listed(arms)}"] if arms else []
        if self._time:
            zone = ". Those with no zone are read as UTC. --timezone names another." * self._lacks_zone
            notes.append(f"Times: {quoted(self._time)}{zone}")
        if self._blank_rewards:
            notes.append(f"Blank rewards, read as {self.columns.blank_reward:g}: {self._blank_rewards:,}.")
        return [*notes, *self._context.notes(), *self._table.warnings]

    def rows(self) -> Iterator[Row]:
        columns, self._blank_rewards = self.columns, 0
        times = TimeColumn(self._time, self._table.batches, columns.date_order) if self._time else None
        for batch in self._table.batches():
            cells = self._typed(batch, self._context.to_type, self._context.types)
            played, offered = self._arms.of(batch)
            nothing = [None] * len(played)
            fields = zip(
                batch.lines.tolist(),
                self._contexts(batch, cells, self._context.values) if self._context.names else nothing,
                offered,
                played,
                cells[columns.propensity].to_pylist() if columns.propensity else nothing,
                self._rewards(batch, cells[columns.reward]),
                self._slot_numbers(batch) if columns.position else [self._first_slot] * len(played),
                identifiers(texts(batch, columns.unit)).to_pylist() if columns.unit else nothing,
                self._times(batch, times) if times else nothing,
                strict=True,
            )
            for line, context, arms, arm, propensity, reward, slot_number, unit, time in fields:
                slot = slot_number - self._first_slot
                outcome = LoggedOutcome(
                    format=FORMAT, context=context, arms=arms, arm=arm, propensity=propensity, reward=reward, slot=slot
                )
                outcome.unit, outcome.time = unit, time
                yield Row(line, outcome)

    def first_release_readings(self) -> Iterator[Reading]:
        """It read codes as numbers, JSON as text and arms in their plain form, and refused some of today's tables."""
        columns, names = self.columns, self._context.names
        numeric = [*self._numbers, *columns.numeric]
        types = ColumnTypes(
            categorical=columns.categorical, numeric=numeric, decimal=columns.decimal, keeps_codes=False
        )
        with suppress(Invalid):
            for batch in self._table.batches() if self._table.first.records is None else ():
                arms = iter(identifiers(texts(batch, columns.arm)).to_pylist())
                for part in self._typed(batch, names, types).to_batches(_ROWS_AT_ONCE):
                    for cells in part.to_pylist():
                        context = {name: cells[name] for name in names if cells[name] is not None} if names else None
                        yield Reading(None, context, next(arms), cells.get(columns.propensity), cells[columns.reward])

    def contexts_in_keys(self) -> Iterator[dict[str, Any]]:
        context = self._context
        for batch in self._table.batches() if context.rewritten else ():
            yield from self._contexts(batch, self._typed(batch, context.to_type, context.types), context.values_in_keys)

    def _typed(self, batch: Batch, context: list[str], types: ColumnTypes) -> pa.Table:
        return types.typed(with_answers_as_numbers(batch.select(context + self._numbers), self.columns.reward))

    def _contexts(
        self, batch: Batch, typed: pa.Table, read: Callable[[Batch, pa.Table, str], list[Any]]
    ) -> Iterator[dict[str, Any]]:
        names = self._context.names
        wrappers = [name for name in names if folded(name) in _WHOLE_CONTEXT]
        for start in range(0, len(typed), _ROWS_AT_ONCE):
            cells = typed.slice(start, _ROWS_AT_ONCE)
            part = batch.take(start + np.arange(len(cells)))
            for values in zip(*(read(part, cells, name) for name in names), strict=True):
                context = {name: value for name, value in zip(names, values, strict=True) if value is not None}
                for name in wrappers:
                    if isinstance(inner := context.get(name), dict) and not context.keys() & inner.keys() - {name}:
                        del context[name]
                        context |= inner
                yield context

    def _times(self, batch: Batch, times: TimeColumn) -> list[datetime | None]:
        written, zone = times.read(batch), self.columns.zone
        self._lacks_zone |= not zone and bool(written.lacks_zone.any())
        seconds = in_utc(written, zone) if zone else written.seconds
        return [datetime.fromtimestamp(each, UTC) if each else None for each in seconds.tolist()]

    def _rewards(self, batch: Batch, cells: pa.ChunkedArray) -> list[float]:
        if (row := first_true(pc.is_null(cells))) is not None:
            if self.columns.blank_reward is None:
                raise batch.fault(row, self.columns.reward, f"means a missing reward. {BLANK_REWARD_ADVICE}.")
            self._blank_rewards += cells.null_count
            cells = pc.fill_null(cells, self.columns.blank_reward)
        return list(cells.to_pylist())

    def _slot_numbers(self, batch: Batch) -> list[int]:
        name = self.columns.position
        assert name
        cells = identifiers(texts(batch, name))
        whole = pc.fill_null(pc.match_substring_regex(cells, r"^[0-9]{1,4}$"), False)
        if (row := first_true(pc.invert(whole))) is not None:
            raise batch.fault(row, name, "is not a position. Number the places on the page from 0 or from 1.")
        return list(cells.cast(pa.int64()).to_pylist())
