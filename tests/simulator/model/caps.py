"""What a unit has had, and what its caps still allow."""

from collections import Counter
from typing import NamedTuple

from simulator.model.arms import SHOWINGS


class Count(NamedTuple):
    of: str
    by: str
    group: str
    time: float
    slot: tuple | None
    """For a showing, which may be given back: its id, its deadline and the slot's number."""


def counts_of(caps, catalogue, of, arm, now, slot=None):
    """Caps of one measure share their counts."""
    kinds = sorted({cap["by"] for cap in caps if cap["of"] == of})
    return [Count(of, by, group, now, slot) for by in kinds for group in catalogue.groups_of(arm, by)]


def counted_by(cap, counts, now):
    own = [count for count in counts if (count.of, count.by) == (cap["of"], cap["by"])]
    return [count for count in own if "seconds" not in cap or now < count.time + cap["seconds"]]


class Allowance:
    def __init__(self, caps, catalogue, counts, now):
        self._catalogue = catalogue
        self._had = [(cap, Counter(count.group for count in counted_by(cap, counts, now))) for cap in caps]

    def admits(self, arms):
        """In one slate."""
        for cap, had in self._had:
            wanted = Counter(group for arm in arms for group in self._catalogue.groups_of(arm, cap["by"]))
            if any(
                had[group] + (more if cap["of"] == SHOWINGS else 1) > cap["limit"] for group, more in wanted.items()
            ):
                return False
        return True
