import gzip
import hashlib

import pytest

from banditd.offline.streams import datasets
from banditd.records.errors import Damaged, NotFound
from support.canned_server import canned_server

CONTENT = b"1,2,3\n"
PACKED = gzip.compress(CONTENT)
SERVED = {"/good": PACKED, "/other": gzip.compress(b"4,5,6\n"), "/cut": PACKED[:-9], "/page": b"<html>"}


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("BANDITD_DATASETS", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(datasets, "cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def asked():
    return []


@pytest.fixture
def file_at(asked):
    def answer(path, headers, body):
        asked.append(path)
        return (200, SERVED[path]) if path in SERVED else (404, b"")

    with canned_server(answer) as url:
        digest = hashlib.sha256(CONTENT).hexdigest()
        yield lambda *paths: datasets.DataFile("rows.gz", tuple(url + path for path in paths), digest)


def test_the_users_folder_comes_first_however_the_file_was_packed(file_at, asked, tmp_path):
    (tmp_path / "rows.gz").write_bytes(gzip.compress(CONTENT, 0))
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/rows.gz").write_bytes(b"junk")
    assert datasets.read(file_at("/good")) == CONTENT
    assert asked == []


def test_a_download_passes_over_bad_mirrors_and_is_kept(file_at, asked):
    paths = ["/gone", "/other", "/cut", "/page", "/good"]
    assert datasets.read(file_at(*paths)) == datasets.read(file_at(*paths)) == CONTENT
    assert asked == paths


def test_a_failed_download_says_which_file_to_put_where(file_at, tmp_path):
    with pytest.raises(NotFound, match=r"HTTP 404.*not the expected.*BANDITD_DATASETS") as caught:
        datasets.read(file_at("/gone", "/other"))
    assert str(tmp_path / "cache/rows.gz") in str(caught.value)
    assert not (tmp_path / "cache").exists()


def test_a_cache_that_cannot_be_written_costs_only_a_warning(file_at, tmp_path, capsys):
    (tmp_path / "cache").write_text("a file in the folder's place")
    assert datasets.read(file_at("/good")) == CONTENT
    assert "could not save" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["/other", "/cut", "/page"])
def test_a_damaged_local_file_is_named(file_at, tmp_path, kind):
    (tmp_path / "rows.gz").write_bytes(SERVED[kind])
    with pytest.raises(Damaged) as caught:
        datasets.read(file_at("/good"))
    assert str(tmp_path / "rows.gz") in str(caught.value)
