"""A catalogue as a table: one column holds the ids, some hold rules, and all the others are features."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.catalogue.base import Flags, Source
from banditd.offline.catalogue.fields import (
    CAMPAIGN,
    NUMBERS,
    WHEN_PREFIX,
    check_campaign_rules,
    from_json,
    rule_fields,
    rule_of,
    rules_among,
)
from banditd.offline.catalogue.near_rules import NearRules
from banditd.offline.tables.batch import Batch, folded, listed
from banditd.offline.tables.features import FeatureColumns, Kinds
from banditd.offline.tables.structures import items_in
from banditd.offline.tables.table import Table
from banditd.offline.tables.times import TimeColumn
from banditd.offline.tables.values import (
    TOTALS_PROBLEM,
    as_typed,
    check_unrounded,
    first_true,
    identifiers,
    is_total,
    texts,
)
from banditd.records.errors import Invalid, quoted

_FORMULA_ERROR = r"(?i)^#(N/A|(REF|VALUE|DIV/0|NUM|NULL|ERROR)!|NAME\?)$"
_TITLE = re.compile("(product |item )?(title|name)")
_EPOCH, _LAST_SECOND = datetime.fromtimestamp(0, UTC), 253_402_300_799


class TableSource(Source):
    def __init__(self, path: Path, flags: Flags) -> None:
        super().__init__(path, flags)
        self._table = Table(path, flags.id)
        first = self._table.first
        self.unit, self._id = first.unit, first.column_named(flags.id)
        ignored = first.columns_matching(flags.ignore)
        self._kinds = kinds = Kinds(flags.categorical, flags.numeric, flags.lists, flags.decimal).spelled_as_in(first)
        self._declared = declared = [*kinds.categorical, *kinds.numeric]
        names = [name for name in first.cells.column_names if name != self._id and name not in ignored]
        try:
            self._rules = rules_among(name for name in names if name not in declared or rule_of(name) == CAMPAIGN)
            if flags.campaigns:
                check_campaign_rules(names)
        except Invalid as error:
            raise Invalid(f"{path}: {error}", "bad_table") from None
        self._nested = [name for name in names if pa.types.is_nested(first.cells[name].type)]
        campaign = self._rules.pop(CAMPAIGN, None)
        self._campaign = None if campaign in self._nested else campaign
        features = [name for name in names if name not in self._rules.values()]
        self._numbers = [name for rule, name in self._rules.items() if rule in NUMBERS and name not in self._nested]
        self._features = FeatureColumns(first, features, kinds, self._numbers)
        self._times = {
            name: TimeColumn(name, self._table.batches, flags.date_order)
            for rule, name in self._rules.items()
            if rule in ("starts", "ends")
        }
        flat = [field.name for field in first.cells.schema if not pa.types.is_nested(field.type)]
        self._title = next((name for name in flat if name != self._id and _TITLE.fullmatch(folded(name))), None)
        self._near_rules, self._variants = NearRules(), 0

    def notes(self) -> Iterator[str]:
        if rules := [*filter(None, [self._campaign]), *self._rules.values()]:
            yield f"Rules: {listed(rules)}"
        if self._variants:
            yield f"Rows of more variants or images, left out: {self._variants:,}. An arm has its first row's values."
        yield from self._features.notes()
        yield from self._near_rules.warnings("name it with --categorical or --numeric")
        yield from self._table.warnings

    def _batches(self) -> Iterator[Batch]:
        """Without the rows in which a shop repeats a product's id for a variant or an image, and gives no title."""
        product, self._variants = None, 0
        for batch in self._table.batches():
            self.enclosed.update(batch.enclosed)
            if self._title:
                rules = [name for name in (self._campaign, *self._rules.values()) if name]
                columns = (batch.cells[name].to_pylist() for name in (self._id, *rules))
                kept = []
                for row, (title, *cells) in enumerate(
                    zip(texts(batch, self._title).to_pylist(), *columns, strict=True)
                ):
                    if title is not None or not _continues(cells, product):
                        product = None if title is None else cells
                        kept.append(row)
                self._variants += len(batch.lines) - len(kept)
                batch = batch.take(np.array(kept, int))
            if len(batch.lines):
                yield batch

    def arms(self) -> Iterator[tuple[int, dict[str, Any]]]:
        features = self._features.names
        for batch in self._batches() if features else ():
            self._features.scan(batch)
        for batch in self._batches():
            ids = self._ids(batch)
            columns, campaigns = self._columns(batch, ids), self._campaigns(batch)
            for row, line in enumerate(batch.lines.tolist()):
                try:
                    rules = {rule: columns[name][row] for rule, name in self._rules.items()}
                    arm = {"id": ids[row], **rule_fields(rules, self.flags.zone)}
                    if campaigns:
                        arm[CAMPAIGN] = campaigns[row]
                    if features:
                        cells = {name: value for name in features if (value := columns[name][row]) is not None}
                        arm["features"] = self._unwrapped(cells) or None
                except Invalid as error:
                    raise self.fault(line, ids[row], error) from None
                yield line, arm
        has_typed = self._numbers or features
        if batch.delimiter and has_typed and line != batch.lines[0] and is_total(ids[-1]):
            raise self.fault(line, ids[-1], f"this {TOTALS_PROBLEM}")

    def _unwrapped(self, features: dict[str, Any]) -> Any:
        """A table that was made from the API's form of arms has all their features in one column."""
        is_wrapped = set(self._features.names) - {self._campaign} == {"features"}
        cell = features.get("features") if is_wrapped else None
        if isinstance(cell, str) and cell.startswith("{"):
            cell = from_json("features", cell, '{"price": 9}')
        if isinstance(cell, dict):
            return {name: value for name, value in features.items() if name != "features"} | cell
        return cell if isinstance(cell, list) else features

    def _ids(self, batch: Batch) -> list[str]:
        cells = _as_written(batch, self._id)
        if (row := first_true(pc.is_null(cells))) is not None:
            raise batch.fault(row, self._id, "means a missing id. Write it there, or delete the row.")
        return _unrounded(batch, self._id, identifiers(cells) if self.flags.campaigns else cells)

    def _campaigns(self, batch: Batch) -> list[str]:
        """Read like the ids that they must match. As a feature, the column may be read as numbers."""
        if not self._campaign:
            return []
        _refuse_formula_errors(batch, self._campaign)
        return _unrounded(batch, self._campaign, identifiers(_as_written(batch, self._campaign)))

    def _columns(self, batch: Batch, ids: list[str]) -> dict[str, list[Any]]:
        arm_at = dict(zip(batch.lines.tolist(), ids, strict=True))
        batch = batch._replace(locate=lambda line: self.location(line, arm_at[line]))
        for name in self._rules.values():
            if name not in self._nested:
                _refuse_formula_errors(batch, name)
        typed = self._features.types.typed(batch.select([*self._numbers, *self._features.to_type]))
        columns = {name: self._features.values(batch, typed, name) for name in self._features.names}
        for name, values in columns.items():
            if name not in self._declared:
                self._near_rules.notice(name, values)
        for rule, name in self._rules.items():
            if name in self._nested:
                columns[name] = list(map(_without_nulls, batch.cells[name].to_pylist(maps_as_pydicts="lossy")))
            elif name in self._numbers:
                columns[name] = typed[name].to_pylist()
            elif name in self._times:
                columns[name] = _iso_times(batch.select([name]), name, self._times[name])
            elif rule.startswith(WHEN_PREFIX):
                cells = _conditions(batch, name).to_pylist()
                columns[name] = [cell and items_in(cell) for cell in cells] if name in self._kinds.lists else cells
            else:
                columns[name] = texts(batch, name).to_pylist()
        return columns


def _continues(cells: list[Any], product: list[Any] | None) -> bool:
    """Each is a row's id and its rules. A row with other rules is a second arm, to be refused."""
    if not product or cells[0] != product[0]:
        return False
    return all(cell in (None, "", first) for cell, first in zip(cells, product, strict=True))


def _iso_times(batch: Batch, name: str, times: TimeColumn) -> list[str | None]:
    """A time with no zone stays without, and so does a day with no time."""
    cells: list[str | None] = texts(batch, name).to_pylist()
    rows = [row for row, cell in enumerate(cells) if cell and not _is_iso(cell)]
    if rows:
        seconds, lacks_zone, _ = times.parsed(batch.take(np.array(rows)))
        for row, count, is_local in zip(rows, seconds.tolist(), lacks_zone, strict=True):
            time = _EPOCH + timedelta(seconds=min(count, _LAST_SECOND))
            is_day = is_local and ":" not in str(cells[row]) and not count % 86_400
            cells[row] = (time.date() if is_day else time.replace(tzinfo=None) if is_local else time).isoformat()
    return cells


def _is_iso(cell: str) -> bool:
    try:
        datetime.fromisoformat(cell)
    except ValueError:
        return False
    # Some Unix times pass for a date of the 1800s.
    return not cell[:9].isdigit()


def _as_written(batch: Batch, name: str) -> pa.ChunkedArray:
    """Unlike `texts`, keeps words such as NA and True as they are. Only an empty cell is null."""
    cells = as_typed(batch, name)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _unrounded(batch: Batch, name: str, ids: pa.ChunkedArray) -> list[str]:
    check_unrounded(batch, name, ids)
    return list(ids.to_pylist())


def _refuse_formula_errors(batch: Batch, name: str) -> None:
    """In a rule's column, one that was read as an empty cell would clear the rule."""
    if (row := first_true(pc.match_substring_regex(_as_written(batch, name), _FORMULA_ERROR))) is not None:
        raise batch.fault(row, name, "is a spreadsheet's error. Mend the formula, or empty the cell to clear the rule.")


def _conditions(batch: Batch, name: str) -> pa.ChunkedArray:
    cells = texts(batch, name)
    if (row := first_true(pc.equal(_as_written(batch, name), "NA"))) is not None:
        problem = (
            f"""could be a value of {quoted(name[len(WHEN_PREFIX) :])} or none. Write ["NA"], or empty the cell."""
        )
        raise batch.fault(row, name, problem)
    return cells


def _without_nulls(cell: Any) -> Any:
    """A Parquet struct has every field in every row, null where the row had none."""
    if not isinstance(cell, dict):
        return cell
    return {name: _without_nulls(value) for name, value in cell.items() if value is not None} or None
