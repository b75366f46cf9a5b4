"""Opens a table by its content, whatever its file is called."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader, TextIOWrapper
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from banditd.offline.tables import delimited
from banditd.offline.tables.batch import BATCH_ROWS, Batch, check_distinct, find_column
from banditd.records.errors import Invalid

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_PANDAS_INDEX = "__index_level_"
_PARQUET_BUFFER = 1 << 16
# A stray first line must not make JSON lines look like a table.
_HEAD_LINES = 3


@contextmanager
def opened(path: Path) -> Iterator[ParquetFile | TextIOWrapper]:
    """The file's content, unzipped. A failure to read it, now or later, becomes an error that names it."""
    try:
        with ExitStack() as stack:
            file: BufferedReader | gzip.GzipFile = stack.enter_context(open(path, "rb"))
            if file.peek(len(_GZIP)).startswith(_GZIP):
                file = stack.enter_context(gzip.GzipFile(fileobj=file))
            if not file.peek(len(_PARQUET)).startswith(_PARQUET):
                yield stack.enter_context(TextIOWrapper(file, "utf-8-sig", newline=""))
            elif isinstance(file, gzip.GzipFile):
                # Parquet is read from its end, and gzip cannot seek backwards without starting over.
                unzipped = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, unzipped)
                yield ParquetFile(unzipped, buffer_size=_PARQUET_BUFFER, pre_buffer=False)
            else:
                yield ParquetFile(file, buffer_size=_PARQUET_BUFFER, pre_buffer=False)
    except UnicodeDecodeError:
        raise Invalid(
            f"{path} is neither UTF-8 text nor Parquet. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8').", "bad_table"
        ) from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise Invalid(f"Cannot read {path}: {cause}.", "bad_table") from None


def is_json_lines(path: Path) -> bool:
    if path.exists() and not path.is_file():
        raise Invalid(f"{path} is not a regular file. It is opened more than once, so save it to one file first.")
    with opened(path) as content:
        lines = filter(None, map(str.strip, content if isinstance(content, TextIOWrapper) else ()))
        head = list(islice(lines, _HEAD_LINES))
    first = head[0] if head else ""
    if first == "[" or first.startswith(("[{", '["')):
        raise Invalid(f"{path} is one JSON list. Write each item on a line of its own, as `jq -c '.[]'` does.")
    return first.startswith("{") or any(line.startswith('{"') and line.endswith("}") for line in head)


def read_batches(path: Path, column: str) -> Generator[Batch, None, None]:
    """One batch or more, none of them empty. The header is the row that names `column`."""
    empty = True
    with opened(path) as content:
        read = delimited.batches if isinstance(content, TextIOWrapper) else _parquet_batches
        for batch in read(path, content, column):
            empty = False
            yield batch
    if empty:
        raise Invalid(f"{path} has column names but no rows.", "bad_table")


def _parquet_batches(path: Path, parquet: ParquetFile, column: str) -> Iterator[Batch]:
    names = [name for name in parquet.schema_arrow.names if not name.startswith(_PANDAS_INDEX)]
    check_distinct(str(path), names)
    find_column(path, names, column)
    done = 0
    for rows in parquet.iter_batches(BATCH_ROWS):
        if len(rows):
            yield Batch(path, pa.table(rows).select(names), done + 1 + np.arange(len(rows)), None)
            done += len(rows)
