"""Which slots of a deferred decision count as seen. `doubts` has each slot that is not confirmed, under its key."""

from collections.abc import Collection
from enum import IntEnum

Doubts = dict[int, int]


class Doubt(IntEnum):
    UNKNOWN = 0
    # It counts as seen. Otherwise a slate's clicked slots would be learned and its unclicked ones never.
    NEIGHBOUR_REWARDED = 1
    LEFT_OUT_OF_ACTIVATION = 2


def is_seen(doubts: Doubts, key: int) -> bool:
    return doubts.get(key, Doubt.NEIGHBOUR_REWARDED) == Doubt.NEIGHBOUR_REWARDED


def confirm_by_reward(doubts: Doubts, key: int, keys: range) -> None:
    """`keys` are those of all the decision's slots."""
    if doubts.pop(key, None) is not None:
        for neighbour in keys:
            if doubts.get(neighbour) == Doubt.UNKNOWN:
                doubts[neighbour] = Doubt.NEIGHBOUR_REWARDED


def confirm_by_activation(doubts: Doubts, slots: Collection[int] | None, keys: range) -> None:
    """None stands for all slots."""
    for slot, key in enumerate(keys):
        if slots is None or slot in slots:
            doubts.pop(key, None)
        elif key in doubts:
            doubts[key] = Doubt.LEFT_OUT_OF_ACTIVATION
