"""Finds data files, or downloads them, and checks their content."""

import gzip
import hashlib
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import httpx
import platformdirs

from banditd.records.errors import Damaged, NotFound

_TIMEOUT_SECONDS = 20


class DataFile(NamedTuple):
    name: str
    urls: tuple[str, ...]
    sha256: str
    """Of the unpacked bytes, since mirrors pack the same content differently."""
    unpack: Callable[[bytes], bytes] = gzip.decompress
    other_places: tuple[str, ...] = ()
    """Paths inside a data folder where people also keep it."""


def cache_folder() -> Path:
    return platformdirs.user_cache_path("banditd") / "datasets"


def find(file: DataFile) -> Path | None:
    own = os.environ.get("BANDITD_DATASETS")
    folders = [Path(own).expanduser(), cache_folder()] if own else [cache_folder()]
    paths = (folder / place for folder in folders for place in (file.name, *file.other_places))
    return next(filter(os.path.isfile, paths), None)


def read(file: DataFile) -> bytes:
    """The file's unpacked content."""
    path = find(file)
    if path is None:
        return _download(file)
    try:
        return _checked(file, path.read_bytes())
    except (OSError, Damaged) as error:
        raise Damaged(
            f"Cannot use {path}: {error}. Delete it to download it again, or replace it with {file.urls[0]}"
        ) from None


def _checked(file: DataFile, packed: bytes) -> bytes:
    try:
        content = file.unpack(packed)
    except (OSError, EOFError, ValueError, zlib.error):
        raise Damaged("it cannot be unpacked") from None
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise Damaged("its content is not the expected one")
    return content


def _download(file: DataFile) -> bytes:
    path, failures = cache_folder() / file.name, []
    for url in file.urls:
        print(f"Downloading {url}", file=sys.stderr)
        try:
            packed = _get(url)
            content = _checked(file, packed)
        except httpx.HTTPStatusError as error:
            failures.append(f"{url}: HTTP {error.response.status_code}")
        except (httpx.HTTPError, Damaged) as error:
            failures.append(f"{url}: {error}")
        else:
            _keep(packed, path)
            return content
    raise NotFound(
        f"Could not download {file.name} ({'; '.join(failures)}). Get it from {file.urls[0]} and save it "
        f"as {path}, or set BANDITD_DATASETS to a folder that holds {file.name}.",
        "missing_dataset",
    )


def _get(url: str) -> bytes:
    # Raw bytes: some servers label a .gz file as gzip-encoded, and the client would unpack it.
    headers = {"Accept-Encoding": "identity"}
    with httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as reply:
        return b"".join(reply.raise_for_status().iter_raw())


def _keep(packed: bytes, path: Path) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(packed)
        partial.replace(path)
    except OSError as error:
        print(f"Warning: could not save {path}, so it will be downloaded again: {error}", file=sys.stderr)
