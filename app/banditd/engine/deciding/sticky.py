"""When a unit gets its earlier decision again."""

from collections.abc import Sequence

from banditd.engine.deciding.slate import Plan
from banditd.records.fields import ArmId


def may_repeat(arms: Sequence[ArmId], by_baseline: bool, planned: Plan, slots: int) -> bool:
    """`arms` and `by_baseline` are of the earlier decision. A new one would fill this many `slots`."""
    offer, layout = planned.offer, planned.layout
    if by_baseline != layout.by_baseline or len(arms) != slots:
        return False
    barred = [{offer.ids[arm] for arm in excluded} for excluded in layout.excluded]
    shown = list(map(str, arms))
    return all(arm in offer.ids for arm in shown) and not any(map(set.__contains__, barred, shown))
