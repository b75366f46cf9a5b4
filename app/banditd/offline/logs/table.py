"""A log as a table: flags name its columns, and all the others are the context."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.logs.base import Log, Reading, Row
from banditd.offline.logs.columns import BLANK_REWARD_ADVICE, Columns, propensity_among, propensity_note
from banditd.offline.logs.flat_json import FlatJson
from banditd.offline.logs.table_arms import ArmColumns
from banditd.offline.logs.table_context import ContextColumns
from banditd.offline.tables.batch import Batch, listed
from banditd.offline.tables.reader import read_batches
from banditd.offline.tables.values import ColumnTypes, first_true, identifiers, texts
from banditd.records.errors import Invalid
from banditd.records.logged import FORMAT, LoggedOutcome

_TRUTHS = {"true|yes|t|y": "1", "false|no|f|n": "0"}
_READINGS_AT_ONCE = 1024


class TableLog(Log):
    def __init__(self, path: Path, flags: Columns, *, is_json: bool = False) -> None:
        super().__init__(path)
        self._is_json = is_json
        self._batches = FlatJson(path).batches if is_json else partial(read_batches, path, flags.arm)
        with closing(self._batches()) as batches:
            first = next(batches)
        self.unit = "line" if first.delimiter else "row"
        arms = flags.listed_arms(first)
        self._stated_propensity = flags.stated_propensity(first)
        self._columns = columns = (flags._replace(arms=None) if arms else flags).spelled_as_in(first)
        self._numbers = [name for name in (columns.reward, columns.propensity, columns.position) if name]
        self._types = self._new_types()
        self._arms, self._context = ArmColumns(columns, arms), ContextColumns(first, columns, self._types)
        self._first_slot, self._blank_rewards = 1, 0
        for batch in self._batches():
            if columns.position and 0 in self._slot_numbers(batch):
                self._first_slot = 0
            self._arms.scan(batch)
            self._context.scan(batch)

    def _new_types(self, *, keeps_codes: bool = True) -> ColumnTypes:
        columns = self._columns
        return ColumnTypes(
            categorical=columns.categorical,
            numeric=[*self._numbers, *columns.numeric],
            decimal=columns.decimal,
            keeps_codes=keeps_codes,
        )

    def notes(self) -> list[str]:
        arms = self._arms.always_offered
        notes = [f"Arms, taken to be on offer in every row: {listed(arms)}"] if arms else []
        if self._stated_propensity:
            notes.append(propensity_note(self._stated_propensity))
        if self._blank_rewards:
            notes.append(f"Blank rewards, read as {self._columns.blank_reward:g}: {self._blank_rewards:,}.")
        return notes + self._context.notes()

    def rows(self) -> Iterator[Row]:
        columns, self._blank_rewards = self._columns, 0
        for batch in self._batches():
            cells = self._typed(batch, self._context.to_type, self._types)
            played, offered = self._arms.of(batch)
            fields = zip(
                batch.lines.tolist(),
                self._context.of(batch, cells),
                offered,
                played,
                cells[columns.propensity].to_pylist()
                if columns.propensity
                else [propensity_among(len(arms), self._stated_propensity) for arms in offered],
                self._rewards(batch, cells[columns.reward]),
                self._slot_numbers(batch) if columns.position else [self._first_slot] * len(played),
                identifiers(texts(batch, columns.unit)).to_pylist() if columns.unit else [None] * len(played),
                strict=True,
            )
            for line, context, arms, arm, propensity, reward, slot_number, unit in fields:
                slot = slot_number - self._first_slot
                outcome = LoggedOutcome(
                    format=FORMAT, context=context, arms=arms, arm=arm, propensity=propensity, reward=reward, slot=slot
                )
                outcome.unit = unit
                yield Row(line, outcome)

    def first_release_readings(self) -> Iterator[Reading]:
        """It read codes as numbers, JSON as text and arms in their plain form, and refused some of today's tables."""
        columns, names, types = self._columns, self._context.names, self._new_types(keeps_codes=False)
        with suppress(Invalid):
            for batch in () if self._is_json else self._batches():
                arms = iter(identifiers(texts(batch, columns.arm)).to_pylist())
                for part in self._typed(batch, names, types).to_batches(_READINGS_AT_ONCE):
                    for cells in part.to_pylist():
                        context = {name: cells[name] for name in names if cells[name] is not None} if names else None
                        yield Reading(None, context, next(arms), cells.get(columns.propensity), cells[columns.reward])

    def _typed(self, batch: Batch, context: list[str], types: ColumnTypes) -> pa.Table:
        cells, reward = batch.cells.select(context + self._numbers), self._columns.reward
        rewards = texts(batch, reward)
        for words, number in _TRUTHS.items():
            rewards = pc.replace_substring_regex(rewards, f"(?i)^({words})$", number)
        if batch.delimiter or not rewards.equals(texts(batch, reward)):
            cells = cells.set_column(len(context), reward, rewards)
        return types.typed(batch._replace(cells=cells))

    def _rewards(self, batch: Batch, cells: pa.ChunkedArray) -> list[float]:
        if (row := first_true(pc.is_null(cells))) is not None:
            if self._columns.blank_reward is None:
                raise batch.fault(row, self._columns.reward, f"means a missing reward. {BLANK_REWARD_ADVICE}.")
            self._blank_rewards += cells.null_count
            cells = pc.fill_null(cells, self._columns.blank_reward)
        return list(cells.to_pylist())

    def _slot_numbers(self, batch: Batch) -> list[int]:
        name = self._columns.position
        assert name
        cells = identifiers(texts(batch, name))
        whole = pc.fill_null(pc.match_substring_regex(cells, r"^[0-9]{1,4}$"), False)
        if (row := first_true(pc.invert(whole))) is not None:
            raise batch.fault(row, name, "is not a position. Number the places on the page from 0 or from 1.")
        return list(cells.cast(pa.int64()).to_pylist())
