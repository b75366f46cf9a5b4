import numpy as np

from banditd.offline.streams.covertype import covertype
from banditd.offline.streams.labelled import LabelledStream


class ClickStream(LabelledStream):
    """Labels seen only through rare, simulated clicks: 5% for the row's own class and 1% for any other."""

    def payoffs(self, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        right, _ = super().payoffs(labels, rng)
        expected = np.where(right, 0.05, 0.01)
        return expected, (rng.random(expected.shape) < expected).astype(np.float64)


def covertype_clicks() -> ClickStream:
    labelled = covertype()
    return ClickStream(labelled.contexts_of, labelled.labels, labelled.arms)
