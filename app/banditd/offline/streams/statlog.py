"""UCI Statlog (Shuttle): which of seven states a space shuttle's radiator is in.

NASA data, given to the StatLog project by Jason Catlett.
"""

import io

import ncompress
import numpy as np

from banditd.offline.streams import datasets
from banditd.offline.streams.labelled import LabelledStream, named_columns

_COMPRESS_MAGIC = b"\x1f\x9d"
NUMBERS = ("time", *(f"sensor{number}" for number in range(1, 9)))
ARMS = ("rad-flow", "fpv-close", "fpv-open", "high", "bypass", "bpv-close", "bpv-open")


def _unpack(packed: bytes) -> bytes:
    return bytes(ncompress.decompress(packed)) if packed.startswith(_COMPRESS_MAGIC) else packed


FILE = datasets.DataFile(
    "shuttle.trn.Z",
    ("https://archive.ics.uci.edu/ml/machine-learning-databases/statlog/shuttle/shuttle.trn.Z",),
    "87b24ee9fb5137e1d417659cf905d84d0e15342bbaa60770f1ae83da1a38200a",
    unpack=_unpack,
    other_places=("shuttle.trn",),
)


def statlog() -> LabelledStream:
    return parse(datasets.read(FILE))


def parse(content: bytes) -> LabelledStream:
    table = np.loadtxt(io.BytesIO(content), np.int32)
    return LabelledStream(named_columns(dict(zip(NUMBERS, table[:, :-1].T, strict=True))), table[:, -1] - 1, ARMS)
