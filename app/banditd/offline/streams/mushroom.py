"""UCI Mushroom: eat it or pass, where a poisonous one is harmless half the time.

Data by Jeff Schlimmer, from the Audubon Society Field Guide to North American Mushrooms (1981).
"""

import numpy as np

from banditd.offline.streams import datasets
from banditd.offline.streams.labelled import LabelledStream, named_columns

FILE = datasets.DataFile(
    "agaricus-lepiota.data",
    ("https://archive.ics.uci.edu/ml/machine-learning-databases/mushroom/agaricus-lepiota.data",),
    "e65d082030501a3ebcbcd7c9f7c71aa9d28fdfff463bf4cf4716a3fe13ac360e",
    unpack=bytes,
)
TRAITS = (
    *("cap_shape", "cap_surface", "cap_color", "bruises", "odor"),
    *("gill_attachment", "gill_spacing", "gill_size", "gill_color", "stalk_shape", "stalk_root"),
    *("stalk_surface_above_ring", "stalk_surface_below_ring", "stalk_color_above_ring", "stalk_color_below_ring"),
    *("veil_type", "veil_color", "ring_number", "ring_type", "spore_print_color", "population", "habitat"),
)
ARMS = ("eat", "pass")
_MEAL, _POISONING = 5.0, -35.0


class MushroomStream(LabelledStream):
    """A label is 1 for a poisonous mushroom."""

    reward_range = (_POISONING, _MEAL)

    def payoffs(self, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        poisonous = labels == 1
        expected, rewards = np.zeros((2, len(labels), len(ARMS)))
        expected[:, 0] = np.where(poisonous, (_MEAL + _POISONING) / 2, _MEAL)
        rewards[:, 0] = np.where(poisonous & (rng.random(len(labels)) < 0.5), _POISONING, _MEAL)
        return expected, rewards


def mushroom() -> MushroomStream:
    return parse(datasets.read(FILE))


def parse(content: bytes) -> MushroomStream:
    table = np.loadtxt(content.decode().splitlines(), object, delimiter=",")
    columns = dict(zip(TRAITS, table[:, 1:].T, strict=True))
    return MushroomStream(named_columns(columns), (table[:, 0] == "p").astype(np.intp), ARMS)
