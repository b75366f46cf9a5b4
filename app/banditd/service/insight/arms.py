"""A bandit's arms with what each has spent and how often it is shown, and the rules that need attention."""

import math
from bisect import bisect_right
from collections.abc import Iterator

import msgspec

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.edits import named
from banditd.engine.monitor.arm_watch import ArmShares
from banditd.records.arms import ListedArm
from banditd.records.fields import Record
from banditd.store.base import ARM_SHARES
from banditd.store.protocols import Store

_FEWEST_OFFERS = 500
_TOLERATED_MISS, _DEVIATIONS = 0.02, 4


class ArmView(ListedArm):
    spent: float | None
    """Of its budget: today's, for a daily one."""
    share: float | None
    """Of the policy's recent decisions that offered it. Null if there are next to none."""


class ArmPage(Record):
    arms: list[ArmView]
    next: str | None
    """What to send as `after`, unless this is the last page."""
    arm_count: int


def shares_of(store: Store, name: str) -> ArmShares:
    try:
        return msgspec.json.decode(store.blobs.get(name, ARM_SHARES) or b"{}", type=ArmShares)
    except ValueError:  # A power cut tore it, and the learner will write it again.
        return {}


def arm_views(catalogue: Catalogue, ids: list[str], shares: ArmShares, now: int) -> list[ArmView]:
    spent, views = catalogue.budgets.spent_by_arm(now), []
    for id in ids:
        offers, shows = shares.get(id, (0, 0))
        measured = {"spent": spent.get(id), "share": round(shows / offers, 4) if offers else None}
        views.append(ArmView.model_validate(catalogue.items[catalogue.rows[id]].fields | measured))
    return views


def arm_page(catalogue: Catalogue, shares: ArmShares, now: int, after: str, limit: int) -> ArmPage:
    start = bisect_right(catalogue.sorted_ids, after)
    ids = catalogue.sorted_ids[start : start + limit]
    last = ids[-1] if start + limit < len(catalogue) else None
    return ArmPage(arms=arm_views(catalogue, ids, shares, now), next=last, arm_count=len(catalogue))


def findings_of_rules(store: Store, name: str, catalogue: Catalogue, now: int) -> Iterator[tuple[str, str]]:
    starts, ends = catalogue.dates
    is_current = (starts <= now) & (now < ends)
    spent_rows = catalogue.budgets.rows[catalogue.budgets.used_up(now)]
    if spent := [str(catalogue.items[row].sent) for row in spent_rows[is_current[spent_rows]]]:
        is_daily = any(catalogue.budget_of[id].per == "day" for id in spent)
        yield (
            "budget_spent",
            f"The budget of {named(spent)} has run out, so it is no longer on offer. Raise the limit, or remove or "
            "disable the arm." + " A daily budget starts again at midnight UTC." * is_daily,
        )
    shares, unmet = shares_of(store, name) if catalogue.shares else {}, []
    for id, (least, most) in catalogue.shares.items():
        offers, shows = shares.get(id, (0, 0))
        if offers >= _FEWEST_OFFERS and is_current[catalogue.rows[id]] and id not in spent:
            allowed = min(max(shows / offers, least), most)
            margin = _TOLERATED_MISS + _DEVIATIONS * math.sqrt(allowed * (1 - allowed) / offers)
            unmet += [id] * (abs(shows / offers - allowed) > margin)
    if unmet:
        yield (
            "share_unmet",
            f"Recent decisions do not keep to the min_share or max_share of {named(unmet)}. Unless it has just been "
            "set, it cannot be met: too few other arms are on offer with it, or other minimum shares take the room.",
        )
