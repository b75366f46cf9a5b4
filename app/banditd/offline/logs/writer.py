"""Saves a log so that its file is either whole or untouched."""

import gzip
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from io import BufferedWriter
from pathlib import Path

from banditd.offline.logs import dsjson_writer, jsonl, parquet
from banditd.records.errors import Invalid
from banditd.records.logged import LoggedOutcome

_WRITERS = {"jsonl": jsonl.write, "parquet": parquet.write, "dsjson": dsjson_writer.write}
_GZIP_LEVEL = 6


def write_log(path: Path, outcomes: Iterable[LoggedOutcome], format: str | None = None) -> None:
    """Without `format` the suffix decides, and one that names no format means JSON lines. `.gz` compresses."""
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix.lstrip(".")
    if not format and suffix in ("csv", "tsv", "xlsx"):
        raise Invalid(f"A log cannot be saved as {suffix}. End the name with .jsonl, .parquet or .dsjson.")
    write = _WRITERS.get(format or suffix, jsonl.write)
    if path.exists() and not path.is_file():
        raise Invalid(f"{path} is not a regular file. Give --out the name of a file.")
    zipped = name.endswith(".gz")
    with (
        replacing(path) as file,
        gzip.GzipFile(name, "wb", _GZIP_LEVEL, file) if zipped else nullcontext(file) as content,
    ):
        write(outcomes, content)


@contextmanager
def replacing(path: Path) -> Iterator[BufferedWriter]:
    target = path.resolve()
    partial = target.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise Invalid(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()
