"""When a unit gets its earlier decision again."""

from collections.abc import Sequence

from banditd.engine.deciding.slate import Plan
from banditd.records.fields import ArmId
from banditd.records.requests import DecideRequest


def may_repeat(arms: Sequence[ArmId], by_baseline: bool, planned: Plan, slots: int, request: DecideRequest) -> bool:
    """`arms` and `by_baseline` are of the earlier decision. A new one would fill this many `slots`.

    That may be fewer than were asked for, while pacing holds back arms that the unit may keep.
    """
    offer, shown = planned.offer, list(map(str, arms))
    if by_baseline != planned.layout.by_baseline or not slots <= len(arms) <= (request.slots or 1):
        return False
    is_barred = any(arm in map(str, barred) for arm, barred in zip(shown, request.exclude or (), strict=False))
    return all(map(offer.may_keep or offer.ids.__contains__, shown)) and not is_barred
