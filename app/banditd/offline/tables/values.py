"""From cells to numbers, categories and missing values."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.tables.batch import Batch
from banditd.records.errors import Invalid, quoted

_BOOLEANS = ("true", "false")
_MISSING = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
# Among words, these may be categories in their own right.
_MISSING_NUMBER = ("none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")
_GROUPING = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER_MARK = {".": ",", ",": "."}
_DECORATION = r"^[\s\p{Sc}('+-]+|[\s\p{Sc}%)-]+$"


def texts(batch: Batch, name: str) -> pa.ChunkedArray:
    """A column as text, null where a value is missing."""
    try:
        cells = pc.utf8_trim_whitespace(batch.cells[name].cast(pa.large_string()))
    except pa.ArrowException:
        kind = batch.cells[name].type
        raise Invalid(
            f"{batch.path}: column {quoted(name)} holds {kind}. Make it numbers or text, or remove it.", "bad_table"
        ) from None
    lower = pc.utf8_lower(cells)
    return _without(pc.if_else(pc.is_in(lower, pa.array(_BOOLEANS, cells.type)), lower, cells), _MISSING)


def typed(batch: Batch, *, categorical: Collection[str] = (), decimal: str | None = None) -> pa.Table:
    """Each column as float64 if half or more of its values are numbers, else as text. Null is missing."""
    columns = {name: texts(batch, name) for name in batch.cells.column_names}
    marks = {}
    for name, cells in columns.items():
        if name in categorical or pa.types.is_dictionary(batch.cells[name].type):
            continue
        numerals = pc.replace_substring(_without(cells, _MISSING_NUMBER), "\N{MINUS SIGN}", "-")
        if _mostly_numbers(numerals):
            columns[name] = numerals
            marks[name] = _possible_marks(batch, name, numerals, decimal)
    shown = {possible for name, possible in marks.items() if len(possible) == 1 and _is_text(batch, name)}
    for name, possible in marks.items():
        mark = possible if len(possible) == 1 else _settle_mark(batch, name, columns[name], shown)
        columns[name] = _numbers(batch, name, columns[name], mark)
    return pa.table(columns)


def first_true(flags: pa.ChunkedArray) -> int | None:
    row: int = pc.index(flags, True).as_py()
    return None if row < 0 else row


def _without(cells: pa.ChunkedArray, words: tuple[str, ...]) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(words, cells.type)), None, cells)


def _is_text(batch: Batch, name: str) -> bool:
    kind = batch.cells[name].type
    return not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _is_number(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_GROUPING}]\d{{3}})+)"
    return pc.match_substring_regex(cells, rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$")


def _mostly_numbers(cells: pa.ChunkedArray) -> bool:
    """Amounts such as $5 and 5% count, so that they are reported instead of becoming categories."""
    bare = pc.replace_substring_regex(cells, _DECORATION, "")
    share = pc.mean(pc.or_(_is_number(bare, "."), _is_number(bare, ","))).as_py()
    return share is not None and share >= 0.5


def _possible_marks(batch: Batch, name: str, cells: pa.ChunkedArray, decimal: str | None) -> str:
    """The decimal marks under which every cell is a number."""
    allowed = (decimal or ".,") if _is_text(batch, name) else "."
    fits = {mark: _is_number(cells, mark) for mark in allowed}
    if possible := "".join(mark for mark in allowed if pc.all(fits[mark]).as_py()):
        return possible
    likeliest = max(allowed, key=lambda mark: pc.sum(fits[mark]).as_py())
    row = pc.index(fits[likeliest], False).as_py()
    raise batch.fault(
        row,
        name,
        f"is not a plain number such as 1234{likeliest}5, and this is a column of numbers. Correct or empty the cell, "
        f"or pass --categorical {quoted(name)} if the values are categories.",
    )


def _settle_mark(batch: Batch, name: str, cells: pa.ChunkedArray, shown: set[str]) -> str:
    """For a column that reads under both marks. `shown` has the marks that other columns prove."""
    row = first_true(pc.match_substring_regex(cells, "[.,]"))
    if row is None:
        return "."
    if len(shown) == 1:
        return next(iter(shown))
    # A comma between cells goes with a decimal point.
    if batch.delimiter == "," and not shown and first_true(pc.match_substring(cells, ",")) is None:
        return "."
    raise batch.fault(row, name, "could have decimals or thousands. Pass --decimal . or --decimal , to say which.")


def _numbers(batch: Batch, name: str, cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    ungrouped = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark]}{_GROUPING}]", "")
    numbers = pc.replace_substring(ungrouped, mark, ".").cast(pa.float64())
    if (row := first_true(pc.is_inf(numbers))) is not None:
        raise batch.fault(row, name, "is too large a number. Correct or empty the cell.")
    return numbers
