"""Opens a log by its content, whatever its file is called."""

from contextlib import suppress
from io import TextIOWrapper
from itertools import islice
from pathlib import Path

import msgspec

from banditd.offline.logs import dsjson, parquet
from banditd.offline.logs.base import Log
from banditd.offline.logs.columns import Columns
from banditd.offline.logs.jsonl import UNREADABLE, JsonLinesLog
from banditd.offline.logs.table import TableLog
from banditd.offline.tables.reader import opened
from banditd.records.errors import Invalid

# A first line that is damaged must not make JSON lines look like a table.
_HEAD_LINES = 3


def open_log(path: Path, columns: Columns | None = None) -> Log:
    columns = columns or Columns()
    if path.exists() and not path.is_file():
        raise Invalid(f"{path} is not a regular file. A log is read more than once, so save it to one file first.")
    kind = _kind(path)
    if kind is None:
        return TableLog(path, columns)
    if columns != Columns():
        raise Invalid(f"{path} names its own fields. Leave out the flags for a table's columns, such as --arm.")
    return kind(path)


def _kind(path: Path) -> type[Log] | None:
    """None for a table."""
    with opened(path) as content:
        if not isinstance(content, TextIOWrapper):
            return parquet.ParquetLog if parquet.is_export(path, content.schema_arrow) else None
        head = list(islice(filter(None, map(str.strip, content)), _HEAD_LINES))
    first = head[0] if head else ""
    if first.startswith(dsjson.CHECKPOINT):
        return dsjson.DsjsonLog
    if first == "[" or first.startswith("[{"):
        raise Invalid(f"{path} is one JSON list. Write each record on a line of its own, as `jq -c '.[]'` does.")
    for line in head:
        with suppress(*UNREADABLE):
            keys = msgspec.json.decode(line, type=dict).keys()
            return dsjson.DsjsonLog if dsjson.KEYS & keys and "format" not in keys else JsonLinesLog
    return JsonLinesLog if first.startswith("{") else None
