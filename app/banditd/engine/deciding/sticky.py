"""When a unit gets its earlier decision again."""

from collections.abc import Sequence

from banditd.engine.deciding.slate import Plan
from banditd.records.fields import ArmId


def may_repeat(
    arms: Sequence[ArmId], by_baseline: bool, planned: Plan, slots: int, exclude: list[list[ArmId]] | None
) -> bool:
    """`arms` and `by_baseline` are of the earlier decision. A new one would fill this many `slots`."""
    offer, shown = planned.offer, list(map(str, arms))
    if by_baseline != planned.layout.by_baseline or len(arms) != slots:
        return False
    is_barred = any(arm in map(str, barred) for arm, barred in zip(shown, exclude or (), strict=False))
    return all(map(offer.may_keep or offer.ids.__contains__, shown)) and not is_barred
