"""Reads and checks a whole table of events, and keeps it as compact columns."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.tables.batch import Batch, MissingColumn, folded, listed
from banditd.offline.tables.features import FeatureColumns, Kinds
from banditd.offline.tables.reader import is_json_lines
from banditd.offline.tables.table import Table
from banditd.offline.tables.times import TimeColumn, Written, in_utc, usual_time_columns
from banditd.offline.tables.values import check_unrounded, first_true, identifiers, texts, with_answers_as_numbers
from banditd.records.errors import Invalid, quoted
from banditd.records.limits import Limits

TEXT = pa.large_string()
_TRUTHS = {"true": True, "false": False}


class Flags(NamedTuple):
    unit: str
    arm: str
    reward: str | None = None
    """None for a column named reward, or else 1 in every row."""
    time: str | None = None
    context: Sequence[str] = ()
    above: float | None = None
    blank_reward: float | None = None
    guests: Sequence[str] = ()
    zone: tzinfo | None = None
    date_order: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    decimal: str | None = None
    lists: Sequence[str] = ()


class Events(NamedTuple):
    """In the file's order."""

    units: pa.DictionaryArray
    arms: pa.DictionaryArray
    rewards: np.ndarray  # float [n]
    times: np.ndarray | None  # uint32 [n]: Unix times
    stamps: np.ndarray | None  # uint32 [n]: the same before --timezone, so that passing it later changes no event's id
    contexts: pa.DictionaryArray | None
    """Each is the inside of a JSON object."""


class EventTable:
    def __init__(self, path: Path, flags: Flags, limits: Limits) -> None:
        self._path, self._limits = path, limits
        self._table = Table(path, flags.arm, is_json=is_json_lines(path))
        try:
            first = self._table.first
            for name in (flags.unit, flags.arm):
                first.column_named(name)
        except MissingColumn as error:
            raise Invalid(f"{error} Name the columns of ids with --unit and --arm.", error.code) from None
        # A feature is named as /decide gets it, which the flag tells better than the file's header.
        self._features = {first.column_named(name): name for name in flags.context}
        self._flags = flags = _spelled_as_in(first, flags)
        kinds = Kinds(flags.categorical, flags.numeric, flags.lists, flags.decimal).spelled_as_in(first)
        self._context = FeatureColumns(first, list(flags.context), kinds, [flags.reward] if flags.reward else [])
        for batch in self._table.batches() if flags.context else ():
            self._context.scan(batch)
        self._times = TimeColumn(flags.time, self._table.batches, flags.date_order) if flags.time else None
        self._counts: Counter[str] = Counter()

    def read(self, advance: Callable[[int], None]) -> Events:
        parts = []
        with closing(self._table.batches()) as batches:
            for batch in batches:
                if part := self._columns(batch):
                    parts.append(part)
                advance(len(batch.lines))
        if not parts:
            unit, arm = quoted(self._flags.unit), quoted(self._flags.arm)
            raise Invalid(f"No row of {self._path} has both a unit, in {unit}, and an arm, in {arm}.", "bad_table")
        table = pa.concat_tables(parts)
        times, stamps = self._whole_times(table) if self._times else (None, None)
        rewards = table["reward"].to_numpy() if self._flags.reward else np.broadcast_to(1.0, len(table))
        self._counts["likes"], self._counts["kept"] = int((rewards > 0).sum()), len(table)
        contexts = _coded(table["context"]) if self._flags.context else None
        return Events(_coded(table["unit"]), _coded(table["arm"]), rewards, times, stamps, contexts)

    def notes(self) -> Iterator[str]:
        """How the table was read."""
        counts, flags = self._counts, self._flags
        yield f"Read {counts['rows']:,} rows."
        if counts["no unit"]:
            yield f"Rows with no unit, such as guests' orders, which are skipped: {counts['no unit']:,}."
        if counts["no arm"]:
            yield f"Rows with no arm, which are skipped: {counts['no arm']:,}."
        if not flags.reward:
            yield "With no --reward, every row is a like."
        elif counts["likes"] == counts["kept"] and flags.above is None:
            yield f"Every {quoted(flags.reward)} is above 0, and so a like. For ratings, pass one such as --above 3."
        else:
            yield f"Likes: {counts['likes']:,}. Seen and not liked: {counts['kept'] - counts['likes']:,}."
        if not flags.time:
            yield "With no --time, the rows count as today's, and the last in the file as the latest."
            if usual := usual_time_columns(self._table.first):
                yield f"Warning: {quoted(usual[0])} seems to hold times, and was not read. Name it with --time."
        if counts["no time"]:
            yield f"Rows with no time, which count as the oldest: {counts['no time']:,}."
        if counts["no zone"] and not flags.zone:
            yield "Times with no zone are read as UTC. --timezone names another."
        yield from self._context.notes()
        yield from self._table.warnings

    def _columns(self, batch: Batch) -> pa.Table | None:
        flags = self._flags
        units, arms = self._ids(batch, flags.unit, flags.guests), self._ids(batch, flags.arm)
        is_kept = pc.and_(units.is_valid(), arms.is_valid())
        batch = batch.take(np.flatnonzero(is_kept.to_numpy()))
        no_arm = len(units) - units.null_count - len(batch.lines)
        self._counts.update({"rows": len(units), "no unit": units.null_count, "no arm": no_arm})
        if not len(batch.lines):
            return None
        columns = {"unit": units.filter(is_kept), "arm": arms.filter(is_kept)}
        if flags.reward:
            columns["reward"] = self._rewards(batch, flags.reward)
        if self._times:
            columns |= self._times.read(batch)._asdict()
        if flags.context:
            columns["context"] = self._contexts(batch)
        return pa.table(columns)

    def _ids(self, batch: Batch, name: str, absent: Sequence[str] = ()) -> pa.ChunkedArray:
        cells, longest = batch.cells[name], self._limits.max_id_length
        if pa.types.is_floating(cells.type):
            exact = 2.0**24 if pa.types.is_float32(cells.type) else 2.0**53
            if (row := first_true(pc.greater(pc.abs(cells), exact))) is not None:
                raise batch.fault(row, name, "is a float that has lost an id's last digits. Export the column as text.")
            whole = pc.equal(cells, pc.floor(cells))
            ids = pc.if_else(whole, cells.cast(pa.int64(), safe=False).cast(TEXT), texts(batch, name))
        else:
            ids = texts(batch, name)
            if any(pc.any(pc.match_substring(ids, mark)).as_py() for mark in ".,+"):
                ids = identifiers(ids)
                check_unrounded(batch, name, ids)
        if (row := first_true(pc.greater(pc.utf8_length(ids), longest))) is not None:
            raise batch.fault(row, name, f"is longer than max_id_length, {longest} characters.")
        return pc.if_else(pc.is_in(ids, pa.array(["None", *absent], TEXT)), None, ids)

    def _rewards(self, batch: Batch, name: str) -> pa.ChunkedArray:
        above, blank = self._flags.above, self._flags.blank_reward
        rewards = self._context.types.typed(with_answers_as_numbers(batch.select([name]), name))[name]
        if blank is None and (row := first_true(rewards.is_null())) is not None:
            raise batch.fault(row, name, "is no reward. Pass --blank-reward 0 to count it as seen, or 1 as liked.")
        if above is not None:
            rewards = pc.greater(rewards, above).cast(pa.float64())
        return rewards if blank is None else rewards.fill_null(blank)

    def _contexts(self, batch: Batch) -> pa.Array:
        context, fields = self._context, []
        typed = context.types.typed(batch.select(context.to_type))
        for column, name in self._features.items():
            if column in context.to_type:  # Values recur, so each is written once.
                coded = _coded(typed[column])
                field = _members(name, context.decoded(column, coded.dictionary.to_pylist())).take(coded.indices)
            else:
                field = _members(name, context.values(batch, typed, column))
            fields.append(field.fill_null(""))
        return pc.utf8_ltrim(pc.binary_join_element_wise(*fields, pa.scalar("", TEXT)), ",")

    def _whole_times(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        written = Written(*(table[name].to_numpy() for name in Written._fields))
        is_given = written.seconds > 0
        if not is_given.any():
            raise Invalid(f"In {self._path}, column {quoted(self._flags.time)} is empty. Name another --time.")
        self._counts["no time"], self._counts["no zone"] = int((~is_given).sum()), int(written.lacks_zone.sum())
        times = in_utc(written, self._flags.zone) if self._flags.zone else written.seconds
        return np.where(is_given, times, times[is_given].min()), written.seconds


def _members(name: str, values: list[object]) -> pa.Array:
    """Each value as a member of a JSON object, after a comma."""
    sent = (_TRUTHS.get(value, value) if isinstance(value, str) else value for value in values)
    return pa.array([None if each is None else b"," + msgspec.json.encode({name: each})[1:-1] for each in sent], TEXT)


def _coded(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    return cells.dictionary_encode().combine_chunks()


def _spelled_as_in(batch: Batch, flags: Flags) -> Flags:
    named = batch.column_named
    reward = flags.reward or next((name for name in batch.cells.column_names if folded(name) == "reward"), None)
    if not reward and (flags.above is not None or flags.blank_reward is not None):
        raise Invalid("--above and --blank-reward need a column of rewards or ratings. Name it with --reward.")
    flags = flags._replace(
        unit=named(flags.unit),
        arm=named(flags.arm),
        reward=reward and named(reward),
        time=flags.time and named(flags.time),
        context=list(dict.fromkeys(map(named, flags.context))),
    )
    uses = Counter(filter(None, [flags.unit, flags.arm, flags.reward, flags.time, *flags.context]))
    if twice := [name for name, count in uses.items() if count > 1]:
        raise Invalid(f"Two flags name the column {listed(twice)}. Give each a column of its own.")
    return flags
