"""MNIST: which digit a handwritten image shows.

Data by Yann LeCun, Corinna Cortes and Christopher Burges.
"""

from typing import Any

import numpy as np

from banditd.offline.streams import datasets
from banditd.offline.streams.labelled import LabelledStream

_MIRRORS = ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/")
_IMAGES_HEADER_BYTES, _LABELS_HEADER_BYTES = 16, 8
ARMS = tuple("0123456789")


def _file(name: str, sha256: str) -> datasets.DataFile:
    return datasets.DataFile(name, tuple(mirror + name for mirror in _MIRRORS), sha256, other_places=(f"mnist/{name}",))


IMAGES = _file("train-images-idx3-ubyte.gz", "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db")
LABELS = _file("train-labels-idx1-ubyte.gz", "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5")


def mnist() -> LabelledStream:
    return parse(datasets.read(IMAGES), datasets.read(LABELS))


def parse(images: bytes, labels: bytes) -> LabelledStream:
    digits = np.frombuffer(labels, np.uint8, offset=_LABELS_HEADER_BYTES)
    pixels = np.frombuffer(images, np.uint8, offset=_IMAGES_HEADER_BYTES).reshape(len(digits), -1)

    def contexts_of(rows: np.ndarray) -> list[Any]:
        return [{"pixels": image} for image in pixels[rows].tolist()]

    return LabelledStream(contexts_of, digits, ARMS)
