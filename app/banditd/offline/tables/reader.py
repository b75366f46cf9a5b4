"""Opens a table by its content, whatever its file is called."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedReader, TextIOWrapper
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from banditd.offline.tables import delimited
from banditd.offline.tables.batch import BATCH_ROWS, Batch, check_distinct, find_column
from banditd.records.errors import Invalid

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_PANDAS_INDEX = "__index_level_"


def read_batches(path: Path, column: str) -> Iterator[Batch]:
    """One batch or more, none of them empty. The header is the row that names `column`."""
    empty = True
    try:
        with ExitStack() as stack:
            file: BufferedReader | gzip.GzipFile = stack.enter_context(open(path, "rb"))
            if file.peek(len(_GZIP)).startswith(_GZIP):
                file = stack.enter_context(gzip.GzipFile(fileobj=file))
            if file.peek(len(_PARQUET)).startswith(_PARQUET):
                batches = _parquet_batches(path, file, column)
            else:
                text = stack.enter_context(TextIOWrapper(file, "utf-8-sig", newline=""))
                batches = delimited.batches(path, text, column)
            for batch in batches:
                empty = False
                yield batch
    except UnicodeDecodeError:
        raise Invalid(f"{path} is neither UTF-8 text nor Parquet. Save it as 'CSV UTF-8'.", "bad_table") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise Invalid(f"Cannot read {path}: {cause}.", "bad_table") from None
    if empty:
        raise Invalid(f"{path} has column names but no rows.", "bad_table")


def _parquet_batches(path: Path, file: BufferedReader | gzip.GzipFile, column: str) -> Iterator[Batch]:
    # Parquet is read from its end, and gzip cannot seek backwards without starting over.
    parquet = ParquetFile(pa.BufferReader(file.read()) if isinstance(file, gzip.GzipFile) else file)
    names = [name for name in parquet.schema_arrow.names if not name.startswith(_PANDAS_INDEX)]
    check_distinct(str(path), names)
    find_column(path, names, column)
    done = 0
    for rows in parquet.iter_batches(BATCH_ROWS):
        if len(rows):
            yield Batch(path, pa.table(rows).select(names), done + 1 + np.arange(len(rows)), None)
            done += len(rows)
