"""A folder of dated Parquet files, on a disk or in S3, that holds each of a bandit's outcomes once.

A file appears whole or not at all, and its last row's cursor says where the next one starts. So there is no moment
at which a kill can lose or repeat an outcome.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import msgspec
import pyarrow as pa
from pyarrow.fs import FileSelector, FileSystem, FileType, LocalFileSystem
from pyarrow.parquet import ParquetFile

from banditd.offline.logs.writer import replacing
from banditd.records.errors import Conflict, Invalid, Unavailable, quoted
from banditd.records.urls import check_credentials, may_hold_secrets, without_secrets

_BOOKMARK = "_bookmark.json"
_is_day = re.compile(r"date=\d{4}-\d\d-\d\d").fullmatch
_is_part = re.compile(r"\d{12}\.parquet").fullmatch


class _Bookmark(msgspec.Struct):
    """It repeats what the newest file says, so that files may be moved away once they are loaded."""

    bandit: str
    files: int = 0
    day: date = date.min
    cursor: str = ""


class Archive:
    def __init__(self, location: str, bandit: str) -> None:
        self._shown = without_secrets(location) if "://" in location else location
        with self._failures():
            if "://" in location:
                self._files, self._root = self._opened(location)
            else:
                self._files, self._root = LocalFileSystem(), str(Path(location).resolve())
            self._root = self._root.rstrip("/")
            self._bookmark = self._resumed(bandit)
            self._put(_BOOKMARK, msgspec.json.encode(self._bookmark))

    @property
    def cursor(self) -> str:
        """Of the last outcome that it holds, or empty."""
        return self._bookmark.cursor

    @property
    def day(self) -> date:
        return self._bookmark.day

    def add(self, day: date, parquet: bytes, cursor: str) -> str:
        """Gives the file's name. `day` is not before that of the last file."""
        bookmark = _Bookmark(self._bookmark.bandit, self._bookmark.files + 1, day, cursor)
        name = f"date={day}/{bookmark.files:012d}.parquet"
        with self._failures():
            if self._exists(name):
                raise Conflict(f"Another follower is writing to {self._shown}. Run one for each folder.")
            self._put(name, parquet)
            self._bookmark = bookmark
            self._put(_BOOKMARK, msgspec.json.encode(bookmark))
        return name

    def note_gap(self, message: str) -> None:
        with self._failures():
            self._put(f"_gap-after-{self._bookmark.files:012d}.txt", f"{message}\n".encode())

    def _opened(self, url: str) -> tuple[FileSystem, str]:
        check_credentials(url, "The archive's URL")
        try:
            files, root = FileSystem.from_uri(url)
        except (ValueError, pa.ArrowException) as error:
            advice = "Check its scheme and options, and percent-encode the secret, as in %2F for /."
            cause = advice if may_hold_secrets(url) else error
            raise Unavailable(f"Cannot use {self._shown} as an archive: {cause}", "bad_archive") from None
        return files, root

    def _resumed(self, bandit: str) -> _Bookmark:
        bookmark = _Bookmark(bandit)
        if self._exists(_BOOKMARK):
            with self._files.open_input_stream(f"{self._root}/{_BOOKMARK}") as file:
                bookmark = msgspec.json.decode(file.read(), type=_Bookmark)
        if bookmark.bandit != bandit:
            raise Invalid(f"{self._shown} holds the outcomes of {quoted(bookmark.bandit)}. Give each bandit a folder.")
        for day in sorted(filter(_is_day, self._names("")), reverse=True):
            if last := max(filter(_is_part, self._names(f"/{day}")), default=None):
                if (files := int(Path(last).stem)) > bookmark.files:
                    with ParquetFile(f"{self._root}/{day}/{last}", filesystem=self._files) as parquet:
                        cursor = parquet.read(["cursor"])[0][-1].as_py()
                    bookmark = _Bookmark(bandit, files, date.fromisoformat(day.removeprefix("date=")), cursor)
                break
        return bookmark

    def _names(self, folder: str) -> list[str]:
        return [
            each.base_name
            for each in self._files.get_file_info(FileSelector(self._root + folder, allow_not_found=True))
        ]

    def _exists(self, name: str) -> bool:
        return bool(self._files.get_file_info(f"{self._root}/{name}").type != FileType.NotFound)

    def _put(self, name: str, data: bytes) -> None:
        if isinstance(self._files, LocalFileSystem):
            os.makedirs((path := Path(self._root, name)).parent, exist_ok=True)
            with replacing(path) as file:
                file.write(data)
        else:  # An object appears only once its upload is complete.
            with self._files.open_output_stream(f"{self._root}/{name}") as stream:
                stream.write(data)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException, msgspec.DecodeError) as error:
            raise Unavailable(f"Cannot use {self._shown} as an archive: {error}", "bad_archive") from None
