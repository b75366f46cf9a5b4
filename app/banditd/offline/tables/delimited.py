"""CSV and its relatives. The `csv` module splits the rows: unlike Arrow's reader, it knows each one's line."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.tables.batch import BATCH_ROWS, Batch, MissingColumn, check_distinct, find_column, folded, listed
from banditd.records.errors import Invalid, quoted

_DELIMITERS = ",;\t|"
_HEAD_LINES = 100
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
_LINE_END = re.compile(r"\r\n?|\n")
_PROPERLY_QUOTED = re.compile(r'(?: *+(?:"(?:[^"]++|"")*+"|(?!")[^\t]*+)\t)*+')
_ESCAPED_QUOTE = re.compile(r'(?:^|\t)"[^"\t]*(?:["\\]"[^"\t]*)+"(?![^\t\r\n])')
# A line's number and its cells. The garbage collector soon stops visiting plain tuples, which saves much of the time.
_Row = tuple[int, tuple[str, ...]]


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]

    @property
    def named(self) -> list[str]:
        return [name for name in self.names if name]


def batches(path: Path, text: TextIO, column: str) -> Iterator[Batch]:
    head = list(islice(text, _HEAD_LINES))
    header = _find_header(path, head, column)
    check_distinct(f"{path}, line {header.line}", header.named)
    id_at = header.names.index(find_column(path, header.named, column))
    written_header = head[header.line - 1]
    lines: Iterable[str] = chain(head[header.line - 1 :], text)
    is_plain = False
    if header.delimiter == "\t" and '"' not in written_header and path.is_file():
        is_plain = _has_plain_quotes(lines, written_header.count("\t"), id_at)
        text.seek(0)
        lines = islice(text, header.line - 1, None)
    spanning: list[_Row] = []
    rows = _rows(path, lines, header.delimiter, header.line, is_plain=is_plain, spanning=spanning)
    written = next(rows)[1]
    # Files joined end to end repeat their header.
    body = (row for row in rows if row[1] != written)
    while part := list(islice(body, BATCH_ROWS)):
        yield _batch(path, header, part)._replace(
            warnings=list(_swallowed(path, header, spanning, f"{header.delimiter} " in written_header)),
            enclosed=list(_enclosed(header, spanning, id_at)),
        )
        spanning.clear()


def _has_plain_quotes(lines: Iterable[str], tabs: int, id_at: int) -> bool:
    """As in a product feed: each line is a whole row, and some cell starts with a quote but is not a quoted cell."""
    found = False
    for line in lines:
        # A line that starts with a tab is more likely indented text within a cell.
        if (line.count("\t") < tabs or line[0] == "\t") and line.strip():
            return False
        if '"' in line:
            # A program that escapes a quote, or puts an id in quotes, meant its quotes.
            if _ESCAPED_QUOTE.search(line) or line.split("\t")[id_at].lstrip().startswith('"'):
                return False
            found = found or not _PROPERLY_QUOTED.fullmatch(line.rstrip("\r\n") + "\t")
    return found


def _enclosed(header: _Header, spanning: list[_Row], id_at: int) -> Iterator[tuple[str, int]]:
    for line, cells in spanning:
        for text in _LINE_END.split(header.delimiter.join(cells)):
            if len(parts := text.split(header.delimiter)) >= len(header.names):
                yield parts[id_at].strip(), line


def _swallowed(path: Path, header: _Header, spanning: list[_Row], is_spaced: bool) -> Iterator[str]:
    """Warns of each row that spans lines of which most have a row's delimiters: two stray quotes make one."""
    # Prose has a space after its commas. Between cells there is one only if the header `is_spaced` too.
    between = re.compile(re.escape(header.delimiter) + ("" if is_spaced or header.delimiter == "\t" else "(?! )"))
    for line, cells in spanning:
        lines = _LINE_END.split(header.delimiter.join(cells))
        are_rows = [len(between.findall(each)) >= len(header.names) - 1 for each in lines if each.strip()]
        if sum(are_rows) > max(1, len(are_rows) / 2):
            names = (name for name, cell in zip(header.names, cells, strict=False) if "\n" in cell or "\r" in cell)
            yield (
                f"Warning: {path}, line {line}: a quote in column {quoted(next(names, ''))} closes only on line "
                f"{line + len(lines) - 1}, so lines that look like rows were read as one cell. If they are rows, put "
                'the cell in quotes, and write its own quote as "".'
            )


def _rows(
    path: Path,
    lines: Iterable[str],
    delimiter: str,
    first: int = 1,
    *,
    strict: bool = True,
    is_plain: bool = False,
    spanning: list[_Row] | None = None,
) -> Iterator[_Row]:
    """The rows that are not blank. Those that span lines are added to `spanning` too."""
    quote = None if is_plain else '"'
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict)
    line = first
    try:
        for cells in reader:
            if "".join(cells).strip():
                if first + reader.line_num > line + 1 and spanning is not None:
                    spanning.append((line, tuple(cells)))
                yield line, tuple(cells)
            line = first + reader.line_num
    except csv.Error as error:
        raise Invalid(
            f"{path}, line {line}: cannot split this row ({error}). "
            'Close each quote just before the delimiter, and write a quote inside quotes as "".',
            "bad_table",
        ) from None


def _find_header(path: Path, head: list[str], column: str) -> _Header:
    readings = []
    for delimiter in _DELIMITERS:
        # Under the wrong delimiter, a long line is one cell that is too long.
        with suppress(Invalid):
            for line, cells in _rows(path, head, delimiter, strict=False):
                readings.append(_Header(line, delimiter, [cell.strip() for cell in cells]))
    if not readings:
        raise Invalid(f"{path} has no rows.", "bad_table")
    naming = [reading for reading in readings if folded(column) in map(folded, reading.named)]
    candidates = sorted(naming or readings, key=lambda reading: (reading.line, -len(reading.named)))
    # A title may hold the column's name too, but it is much narrower than the table.
    widest = max(len(reading.named) for reading in candidates)
    header = next(reading for reading in candidates if 2 * len(reading.named) > widest)
    if not naming and _is_data(header.named):
        raise Invalid(
            f"{path} has no header: line {header.line} holds {listed(header.named)}, which are values. Add a first "
            f"line that names every column, one of them {quoted(column)}, and put commas, semicolons, tabs or bars "
            "between the cells of each line.",
            "bad_table",
        )
    if not naming:
        raise MissingColumn(
            f"{path} has no column {quoted(column)}: line {header.line} holds {listed(header.named)}. The file needs "
            "a row of column names, separated by commas, semicolons, tabs or bars.",
            "bad_table",
        )
    names = header.names
    while not names[-1]:
        names.pop()
    return header


def _is_data(cells: list[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells[0].split()[-1:] if len(cells) == 1 else cells))


def _batch(path: Path, header: _Header, rows: list[_Row]) -> Batch:
    width = len(header.names)
    for line, cells in rows:
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            raise Invalid(
                f"{path}, line {line}: {quoted(header.delimiter.join(cells))} does not have the {width} cells of the "
                f"header on line {header.line}, but {len(cells)}. Give each column one cell, quoting any that holds "
                f"{quoted(header.delimiter)}, or delete the line.",
                "bad_table",
            )
    columns = {}
    for at, name in enumerate(header.names):
        values = [cells[at] for _, cells in rows]
        if name:
            columns[name] = pc.utf8_trim_whitespace(pa.array(values, pa.large_string()))
        # pandas and R write their row numbers as a first column without a name.
        elif at and (filled := next((row for row, value in enumerate(values) if value.strip()), None)) is not None:
            raise Invalid(
                f"{path}, line {rows[filled][0]}: {quoted(values[filled])} is in column {at + 1}, which has no name. "
                f"Name it on line {header.line}.",
                "bad_table",
            )
    return Batch(path, pa.table(columns), np.array([line for line, _ in rows]), header.delimiter)
