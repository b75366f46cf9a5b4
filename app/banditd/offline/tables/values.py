"""From cells to numbers, categories and missing values."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.tables.batch import Batch, folded
from banditd.offline.tables.prices import Prices
from banditd.records.errors import Invalid, quoted

TOTALS_PROBLEM = "looks like a row of totals. Delete it, or move it up if it is not one."
_BOOLEANS = ("true", "false")
_NULLS = ("", "#n/a", "<na>", "nan", "null", "\\n")
# These are values in a column that is declared to hold categories: NA is North America, and Namibia.
_MISSING_WORDS = ("?", "na", "n/a")
# Two digits, as in 08, are as likely to be an hour or a month. Shopify puts an apostrophe before digits.
_CODE = r"^(0\d{2,}|'\d+)$"
# These mean a missing value only in a column of numbers. In a column of text they may be categories.
_MISSING_NUMBER = ("none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")
_ANSWERS = dict.fromkeys(("true", "yes", "t", "y"), "1") | dict.fromkeys(("false", "no", "f", "n"), "0")
_ROUNDED_ID = r"^\d([.,]\d+[eE]\+\d+|[eE]\+\d\d)$"
_GROUPING = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER_MARK = {".": ",", ",": "."}
_DECORATION = r"^[\s\p{Sc}('+-]+|[\s\p{Sc}%)-]+$"


def as_typed(batch: Batch, name: str) -> pa.ChunkedArray:
    try:
        return pc.utf8_trim_whitespace(batch.cells[name].cast(pa.large_string()))
    except pa.ArrowException:
        kind = batch.cells[name].type
        raise Invalid(
            f"{batch.path}: column {quoted(name)} holds {kind}. Make it numbers or text, or remove it.", "bad_table"
        ) from None


def texts(batch: Batch, name: str, *, keeps_words: bool = False) -> pa.ChunkedArray:
    """A column as text, null where a value is missing."""
    cells = as_typed(batch, name)
    lower, missing = pc.utf8_lower(cells), _NULLS if keeps_words else _NULLS + _MISSING_WORDS
    return _without(pc.if_else(pc.is_in(lower, pa.array(_BOOLEANS, cells.type)), lower, cells), missing)


class ColumnTypes:
    """Types the batches of one table alike: the first batch with values in a column settles its kind."""

    def __init__(
        self,
        *,
        categorical: Collection[str] = (),
        numeric: Collection[str] = (),
        decimal: str | None = None,
        keeps_codes: bool = True,
    ) -> None:
        """Unless it `keeps_codes`, 02134 is a number, 5 USD is not, and NA is missing even if `categorical`."""
        self._keeps_codes, self._as_typed = keeps_codes, set(categorical) - set(numeric) if keeps_codes else set()
        self._required, self._decimal = numeric, decimal
        self.is_numeric = dict.fromkeys(categorical, False) | dict.fromkeys(numeric, True)
        self._marks: dict[str, str] = {}
        """The decimal mark of each column of text that has shown one."""

        self.prices = Prices()
        self.ambiguous_prices: list[str] = []
        """Columns that stayed categories, since their amounts could have decimals or thousands."""
        self._noticed: set[str] = set()

    def notice(self, name: str, values: pa.Array) -> None:
        """Takes a column's different values. A leading zero, or prices that do not compare, make it categories."""
        self._noticed.add(name)
        if not self._keeps_codes or self.is_numeric.get(name) is False:
            return
        self.prices.notice(name, _without(values, _NULLS + _MISSING_WORDS + _MISSING_NUMBER))
        if name not in self.is_numeric and pc.any(pc.match_substring_regex(values, _CODE)).as_py():
            self.is_numeric[name] = False

    def texts(self, batch: Batch, name: str) -> pa.ChunkedArray:
        return texts(batch, name, keeps_words=name in self._as_typed)

    def typed(self, batch: Batch) -> pa.Table:
        """Each column as float64 if half or more of its values are numbers, else as text. Null is missing."""
        columns, marks, settled = {}, {}, set(self.is_numeric)
        for name in batch.cells.column_names:
            if (plain := self._plain_numbers(batch, name)) is not None:
                columns[name] = plain
                continue
            columns[name] = cells = self.texts(batch, name)
            if is_text(batch, name) and (name not in self._noticed or name in self._required):
                self.notice(name, pc.unique(cells))
            if self.prices.is_mixed(name):
                self.is_numeric.setdefault(name, False)
            if not self.is_numeric.get(name, not pa.types.is_dictionary(batch.cells[name].type)):
                continue
            numerals = pc.replace_substring(_without(cells, _MISSING_NUMBER), "\N{MINUS SIGN}", "-")
            numerals = self.prices.numerals(name, numerals)
            if name not in self.is_numeric and numerals.null_count < len(numerals):
                self.is_numeric[name] = _mostly_numbers(numerals)
            if self.is_numeric.get(name):
                columns[name], marks[name] = numerals, self._possible_marks(batch, name, numerals)
        self._marks |= {name: mark for name, mark in marks.items() if len(mark) == 1 and is_text(batch, name)}
        shown = set(self._marks.values())
        for name, possible in marks.items():
            is_price = bool(self.prices.unit_of(name))
            try:
                mark = possible if len(possible) == 1 else _settle_mark(batch, name, columns[name], shown, is_price)
            except Invalid:
                if not is_price or name in settled:
                    raise
                self.ambiguous_prices.append(name)
                self.is_numeric[name], columns[name] = False, self.texts(batch, name)
            else:
                columns[name] = _numbers(batch, name, columns[name], mark)
        return pa.table(columns)

    def _plain_numbers(self, batch: Batch, name: str) -> pa.ChunkedArray | None:
        """A short cut, many times faster, for a known column of numbers that are written as programs write them."""
        cells = batch.cells[name]
        if not self.is_numeric.get(name) or pa.types.is_float32(cells.type):
            return None
        try:
            numbers = cells.cast(pa.float64())
            may_group_thousands = is_text(batch, name) and self._marks.get(name) != "."
            if may_group_thousands and pc.any(pc.match_substring(cells, ".")).as_py():
                return None
        except pa.ArrowException:
            return None
        return numbers if pc.all(pc.is_finite(numbers)).as_py() else None

    def _possible_marks(self, batch: Batch, name: str, cells: pa.ChunkedArray) -> str:
        """The decimal marks under which every cell is a number."""
        allowed = self._marks.get(name, self._decimal or ".,") if is_text(batch, name) else "."
        fits = {mark: _is_number(cells, mark) for mark in allowed}
        if possible := "".join(mark for mark in allowed if pc.all(fits[mark], min_count=0).as_py()):
            return possible
        likeliest = max(allowed, key=lambda mark: pc.sum(fits[mark]).as_py())
        row = pc.index(fits[likeliest], False).as_py()
        advice = f"Correct or empty the cell, or pass --categorical {quoted(name)} if the values are categories."
        problem = f"is not a plain number such as 1234{likeliest}5, and this is a column of numbers."
        raise batch.fault(row, name, f"{problem} {'Correct the cell.' if name in self._required else advice}")


def identifiers(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Reads 1.0 as 1: programs such as pandas write whole numbers that way if a column has a missing value."""
    return pc.replace_substring_regex(cells, r"^(-?\d+)[.,]00?$", r"\1")


def check_unrounded(batch: Batch, name: str, ids: pa.ChunkedArray) -> None:
    if (row := first_true(pc.match_substring_regex(ids, _ROUNDED_ID))) is not None:
        raise batch.fault(row, name, "is an id that a spreadsheet has rounded. Export the column as text.")


def with_answers_as_numbers(batch: Batch, name: str) -> Batch:
    """In a column of rewards, yes and true are 1, and no and false are 0."""
    if not is_text(batch, name):
        return batch
    cells = as_typed(batch, name)
    answer = pc.index_in(pc.utf8_lower(cells), pa.array(list(_ANSWERS), cells.type))
    cells = pc.coalesce(pa.array(list(_ANSWERS.values()), cells.type).take(answer), cells)
    return batch._replace(cells=batch.cells.set_column(batch.cells.column_names.index(name), name, cells))


def is_total(name: str) -> bool:
    return folded(name.rstrip(":")) in ("total", "totals", "grand total", "sum")


def check_case(batch: Batch, name: str, cells: pa.ChunkedArray, spellings: dict[str, str]) -> None:
    """Refuses two arms or classes that differ only in case. `spellings` collects them from batch to batch."""
    for value in pc.unique(cells).to_pylist():
        if (earlier := spellings.setdefault(value.casefold(), value)) != value:
            problem = f"differs only in case from {quoted(earlier)}. Spell them alike, or rename one."
            raise batch.fault(pc.index(cells, value).as_py(), name, problem)


def first_true(flags: pa.ChunkedArray) -> int | None:
    row: int = pc.index(flags, True).as_py()
    return None if row < 0 else row


def _without(cells: pa.ChunkedArray, words: tuple[str, ...]) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(words, cells.type)), None, cells)


def is_text(batch: Batch, name: str) -> bool:
    kind = batch.cells[name].type
    return not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _is_number(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_GROUPING}]\d{{3}})+)"
    return pc.match_substring_regex(cells, rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$")


def _mostly_numbers(cells: pa.ChunkedArray) -> bool:
    """Amounts such as (5) and 5% count, so that they are reported instead of becoming categories."""
    bare = pc.replace_substring_regex(cells, _DECORATION, "")
    share = pc.mean(pc.or_(_is_number(bare, "."), _is_number(bare, ","))).as_py()
    return bool(share >= 0.5)


def _settle_mark(batch: Batch, name: str, cells: pa.ChunkedArray, shown: set[str], is_price: bool) -> str:
    """The decimal mark of a column that is valid with either. `shown` has those that other columns are known to use."""
    row = first_true(pc.match_substring_regex(cells, "[.,]"))
    if row is None:
        return "."
    if len(shown) == 1:
        return next(iter(shown))
    # A comma between cells goes with a decimal point. But 1.299 € is more often over a thousand.
    if batch.delimiter == "," and not (shown or is_price) and first_true(pc.match_substring(cells, ",")) is None:
        return "."
    raise batch.fault(row, name, "could have decimals or thousands. Pass --decimal . or --decimal , to say which.")


def _numbers(batch: Batch, name: str, cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    ungrouped = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark]}{_GROUPING}]", "")
    numbers = pc.replace_substring(ungrouped, mark, ".").cast(pa.float64())
    if (row := first_true(pc.is_inf(numbers))) is not None:
        raise batch.fault(row, name, "is too large a number. Correct or empty the cell.")
    return numbers
