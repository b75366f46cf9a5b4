"""A catalogue as a table: one column holds the ids, some hold rules, and all the others are features."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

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
from banditd.offline.logs.columns import matching_columns
from banditd.offline.tables.batch import Batch, folded
from banditd.offline.tables.reader import read_batches
from banditd.offline.tables.values import ColumnTypes, first_true, identifiers, texts
from banditd.records.errors import Invalid, quoted

_ROUNDED_ID = r"^\d[.,]\d+E\+\d+$"
_FORMULA_ERROR = r"(?i)^#(N/A|(REF|VALUE|DIV/0|NUM|NULL|ERROR)!|NAME\?)$"
_TOTALS = ("total", "totals", "grand total", "sum")


class _ArmBatch(Batch):
    """Its faults name the arm as well as the line."""

    locate: Callable[[int], str]

    def location(self, row: int) -> str:
        return self.locate(row)


class TableSource(Source):
    def __init__(self, path: Path, flags: Flags) -> None:
        super().__init__(path, flags)
        with closing(read_batches(path, flags.id)) as batches:
            first = next(batches)
        self.unit = "line" if first.delimiter else "row"
        self._id = first.column_named(flags.id)
        ignored, categorical = matching_columns(first, flags.ignore), matching_columns(first, flags.categorical)
        names = [name for name in first.cells.column_names if name != self._id and name not in ignored]
        try:
            self._rules = rules_among(name for name in names if name not in categorical or rule_of(name) == CAMPAIGN)
            if flags.campaigns:
                check_campaign_rules(names)
        except Invalid as error:
            raise Invalid(f"{path}: {error}", "bad_table") from None
        self._nested = [name for name in names if pa.types.is_nested(first.cells[name].type)]
        campaign = self._rules.pop(CAMPAIGN, None)
        self._campaign = None if campaign in self._nested else campaign
        self._features = [name for name in names if name not in self._rules.values()]
        numbers = [name for rule, name in self._rules.items() if rule in NUMBERS]
        self._typed = [name for name in (*numbers, *self._features) if name not in self._nested]
        self._types = ColumnTypes(categorical=categorical, numeric=numbers, decimal=flags.decimal)

    def kinds(self) -> dict[str, list[str]]:
        plain = [name for name in self._features if name not in self._nested]
        return {
            "Rules": [*filter(None, [self._campaign]), *self._rules.values()],
            "Features, as numbers": [name for name in plain if self._types.is_numeric.get(name)],
            "Features, as text": [name for name in plain if not self._types.is_numeric.get(name)],
            "Features, as lists or objects": [name for name in self._features if name in self._nested],
        }

    def arms(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for batch in read_batches(self.path, self._id):
            ids = self._ids(batch)
            columns, campaigns = self._columns(batch, ids), self._campaigns(batch)
            for row, line in enumerate(batch.lines.tolist()):
                try:
                    rules = {rule: columns[name][row] for rule, name in self._rules.items()}
                    arm = {"id": ids[row], **rule_fields(rules, self.flags.zone)}
                    if campaigns:
                        arm[CAMPAIGN] = campaigns[row]
                    if self._features:
                        cells = {name: value for name in self._features if (value := columns[name][row]) is not None}
                        arm["features"] = self._unwrapped(cells) or None
                except Invalid as error:
                    raise self.fault(line, ids[row], error) from None
                yield line, arm
        if batch.delimiter and self._typed and line != batch.lines[0] and folded(ids[-1].rstrip(":")) in _TOTALS:
            raise self.fault(
                line, ids[-1], "this looks like a row of totals. Delete it, or move it up if it is not one."
            )

    def _unwrapped(self, features: dict[str, Any]) -> Any:
        """A table that was made from the API's form of arms has all their features in one column."""
        is_wrapped = set(self._features) - {self._campaign} == {"features"}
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
        def named(names: list[str]) -> Batch:
            part = _ArmBatch(*batch._replace(cells=batch.cells.select(names)))
            part.locate = lambda row: self.location(batch.lines[row], ids[row])
            return part

        for name in self._rules.values():
            if name not in self._nested:
                _refuse_formula_errors(named([name]), name)
        columns: dict[str, list[Any]] = self._types.typed(named(self._typed)).to_pydict()
        for name in self._nested:
            columns[name] = [_without_nulls(cell) for cell in batch.cells[name].to_pylist(maps_as_pydicts="lossy")]
        for rule, name in self._rules.items():
            if name not in columns:
                read = _conditions if rule.startswith(WHEN_PREFIX) else texts
                columns[name] = read(named([name]), name).to_pylist()
        return columns


def _as_written(batch: Batch, name: str) -> pa.ChunkedArray:
    """Unlike `texts`, keeps words such as NA and True as they are. Only an empty cell is null."""
    texts(batch, name)  # Refuses a column that has no form as text.
    cells = pc.utf8_trim_whitespace(batch.cells[name].cast(pa.large_string()))
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _unrounded(batch: Batch, name: str, ids: pa.ChunkedArray) -> list[str]:
    if (row := first_true(pc.match_substring_regex(ids, _ROUNDED_ID))) is not None:
        raise batch.fault(row, name, "is an id that a spreadsheet has rounded. Format the column as text.")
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
