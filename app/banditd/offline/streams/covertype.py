"""UCI Forest Covertype: which of seven kinds of tree covers a patch of land.

Data by Jock A. Blackard, Denis J. Dean and Charles W. Anderson; see `data/covertype-sample.txt`.
"""

import gzip
import io
from importlib.resources import files

import numpy as np

from banditd.offline.streams import datasets
from banditd.offline.streams.labelled import LabelledStream, named_columns

FILE = datasets.DataFile(
    "covtype.data.gz",
    (
        "https://archive.ics.uci.edu/ml/machine-learning-databases/covtype/covtype.data.gz",
        "https://ndownloader.figshare.com/files/5976039",
    ),
    "0a9371cef7c964b5475d6053cc3e0894a5aa6f65ad1ed3ecb01c45aa96217945",
)
NUMBERS = (
    "elevation",
    "aspect",
    "slope",
    "water_distance",
    "water_height",
    "road_distance",
    "shade_9am",
    "shade_noon",
    "shade_3pm",
    "fire_distance",
)
ARMS = ("spruce-fir", "lodgepole", "ponderosa", "cottonwood", "aspen", "douglas-fir", "krummholz")
# The file's columns are the numbers, these two one-hot groups, then the class from 1.
_WILDERNESS, _SOIL = slice(10, 14), slice(14, 54)
_BINS = 5


class ClickStream(LabelledStream):
    """Labels seen only through rare, simulated clicks: 5% for the row's own class and 1% for any other."""

    def payoffs(self, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        right, _ = super().payoffs(labels, rng)
        expected = np.where(right, 0.05, 0.01)
        return expected, (rng.random(expected.shape) < expected).astype(np.float64)


def covertype() -> LabelledStream:
    return from_table(parse(datasets.read(FILE)))


def covertype_binary() -> LabelledStream:
    return from_table(parse(datasets.read(FILE)), binned=True)


def covertype_clicks() -> ClickStream:
    labelled = covertype()
    return ClickStream(labelled.contexts_of, labelled.labels, labelled.arms)


def covertype_sample() -> LabelledStream:
    return from_table(sample_table())


def sample_table() -> np.ndarray:
    return parse(gzip.decompress((files("banditd.offline") / "data/covertype-sample.csv.gz").read_bytes()))


def parse(content: bytes) -> np.ndarray:
    return np.loadtxt(io.BytesIO(content), np.int16, delimiter=",")


def from_table(table: np.ndarray, *, binned: bool = False) -> LabelledStream:
    columns = {
        name: _equal_frequency_bins(table[:, at]) if binned else table[:, at].copy() for at, name in enumerate(NUMBERS)
    }
    columns["wilderness"] = _categories("area", table[:, _WILDERNESS].argmax(1))
    columns["soil"] = _categories("type", table[:, _SOIL].argmax(1))
    return LabelledStream(named_columns(columns), table[:, -1] - 1, ARMS)


def _equal_frequency_bins(values: np.ndarray) -> np.ndarray:
    edges = np.quantile(values, np.arange(1, _BINS) / _BINS)
    return _categories("bin", np.searchsorted(edges, values))


def _categories(prefix: str, codes: np.ndarray) -> np.ndarray:
    names = np.array([f"{prefix}{code + 1}" for code in range(codes.max() + 1)], object)
    return names.take(codes)
