"""CSV in which users' text is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence

from banditd.records.report import GroupReport

_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_of(rows: Iterable[Sequence[object]], escaped: Callable[[str], str] = str) -> str:
    text = io.StringIO()
    # All text is quoted, for spreadsheets that would also split a cell at a semicolon or a tab.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for row in rows:
        writer.writerow(escaped(_inert(cell)) if isinstance(cell, str) else cell for cell in row)
    return text.getvalue()


def _inert(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula."""
    return f"'{text}" if text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS) else text


def groups_as_csv(report: GroupReport, escaped: Callable[[str], str] = str) -> str:
    """Each row has the span, so that the files of several spans can be joined."""
    span = [time and time.isoformat() for time in (report["since"], report["until"])]
    rows = (
        [each["group"], *span, each["showings"], *(each["totals"][name] for name in report["metrics"])]
        for each in report["groups"]
    )
    return csv_of([[report["group"], "since", "until", "showings", *report["metrics"]], *rows], escaped)
