import gzip
import hashlib

import ncompress
import numpy as np
import pytest

from banditd.offline.streams import datasets, mnist, mushroom, statlog
from banditd.offline.streams.registry import load_stream
from banditd.records.errors import Damaged

SHUTTLE = b"50 21 77 0 28 0 27 48 22 2\n55 0 92 0 0 -26 36 92 56 7\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BANDITD_DATASETS", str(tmp_path))
    monkeypatch.setattr(datasets, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path


def holding(file, content):
    return file._replace(urls=("nowhere",), sha256=hashlib.sha256(content).hexdigest())


def test_a_poisonous_mushroom_harms_half_the_time():
    rounds = mushroom.parse(b"e" + b",a" * 22 + b"\np" + b",?" * 22).open(0).take(4000)
    poisonous = np.array([context["odor"] == "?" for context in rounds.contexts])
    assert len(rounds.contexts[0]) == 22
    assert (rounds.expected[poisonous] == [-15, 0]).all()
    assert (rounds.expected[~poisonous] == [5, 0]).all()
    assert (rounds.rewards[~poisonous] == [5, 0]).all()
    assert set(map(tuple, rounds.rewards[poisonous])) == {(5, 0), (-35, 0)}
    assert rounds.rewards[poisonous, 0].mean() == pytest.approx(-15, abs=1.5)


@pytest.mark.parametrize(("name", "pack"), [("shuttle.trn", bytes), ("shuttle.trn.Z", ncompress.compress)])
def test_statlog_is_read_packed_or_not(folder, name, pack):
    (folder / name).write_bytes(pack(SHUTTLE))
    stream = statlog.parse(datasets.read(holding(statlog.FILE, SHUTTLE)))
    assert stream.labels.tolist() == [1, 6]
    assert list(stream.contexts_of(np.array([1]))[0].values()) == [55, 0, 92, 0, 0, -26, 36, 92, 56]


def test_a_damaged_statlog_archive_is_named(folder):
    (folder / "shuttle.trn.Z").write_bytes(b"\x1f\x9d" + b"\xff" * 50)
    with pytest.raises(Damaged, match=r"shuttle\.trn\.Z"):
        datasets.read(holding(statlog.FILE, SHUTTLE))


@pytest.mark.parametrize("place", [".", "mnist"])
def test_mnist_is_found_in_a_subfolder_or_beside_the_others(folder, place):
    labels = bytes(8) + bytes([7, 3])
    (folder / place).mkdir(exist_ok=True)
    (folder / place / mnist.LABELS.name).write_bytes(gzip.compress(labels))
    stream = mnist.parse(bytes(16 + 784) + b"\xff" * 784, datasets.read(holding(mnist.LABELS, labels)))
    assert stream.labels.tolist() == [7, 3]
    assert stream.contexts_of(np.array([1])) == [{"pixels": [255] * 784}]


@pytest.mark.parametrize(
    ("name", "file", "rows", "first_class"),
    [
        ("mushroom", mushroom.FILE, 8124, 4208),
        ("statlog", statlog.FILE, 43500, 34108),
        ("mnist", mnist.IMAGES, 60000, 5923),
    ],
)
def test_the_real_files_have_their_published_counts(name, file, rows, first_class):
    if datasets.find(file) is None:
        pytest.skip(f"{file.name} is not in BANDITD_DATASETS")
    stream = load_stream(name)
    assert (stream.length, (stream.labels == 0).sum()) == (rows, first_class)
