"""A bandit's arms with what each has spent and how often it is shown, and the rules that need attention."""

import math
from bisect import bisect_right
from collections.abc import Iterator

import msgspec
import numpy as np

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.edits import named
from banditd.engine.monitor.arm_watch import ArmShares
from banditd.records.arms import Campaign, ListedArm
from banditd.records.fields import Record
from banditd.store.base import ARM_SHARES
from banditd.store.protocols import Store

_FEWEST_OFFERS = 500
_TOLERATED_MISS, _DEVIATIONS = 0.02, 4


class ArmView(ListedArm):
    """A listed arm, with how it is doing."""

    spent: float | None
    """What its budget has spent: in the present day or month, unless it is a total."""
    share: float | None
    """Its share of the policy's recent decisions that offered it. It is null if there are next to none, and while the
    arm or its campaign is paused."""
    resting: bool
    """Whether its budget, or its campaign's, is ahead of its pace. That keeps it off the offer for a while."""


class ArmPage(Record):
    arms: list[ArmView]
    """One page of the arms."""
    next: str | None
    """What to send as `after` for the next page. It is null on the last."""
    arm_count: int
    """How many arms the bandit lists, whatever the search."""


class CampaignView(Campaign):
    """A campaign, with how it is doing."""

    spent: float | None
    """What its budget has spent: in the present day or month, unless it is a total."""
    arm_count: int
    """How many arms belong to it."""


class CampaignList(Record):
    campaigns: list[CampaignView]
    """All the campaigns, by id."""


def campaign_list(catalogue: Catalogue, now: int) -> CampaignList:
    spent, rows = catalogue.budgets.spent_by_owner(now, campaigns=True), catalogue.rows_by_campaign
    views = [
        CampaignView(**dict(each), spent=spent.get(id), arm_count=len(rows.get(id, ())))
        for id, each in sorted(catalogue.campaigns.items())
    ]
    return CampaignList(campaigns=views)


def shares_of(store: Store, name: str) -> ArmShares:
    try:
        return msgspec.json.decode(store.blobs.get(name, ARM_SHARES) or b"{}", type=ArmShares)
    except ValueError:  # A power cut tore it, and the learner will write it again.
        return {}


def _open_rows(catalogue: Catalogue, now: int) -> np.ndarray:  # bool [rows]
    """Enabled, within their dates, and with budget left."""
    (starts, ends), budgets = catalogue.dates, catalogue.budgets
    return np.asarray((starts <= now) & (now < ends) & budgets.open_rows(budgets.used_up(now)))


def _is_paused(catalogue: Catalogue, row: int) -> bool:
    """By its own `enabled`, or its campaign's."""
    return bool(catalogue.dates[0, row] == math.inf)


def without_paused(shares: dict[str, float], catalogue: Catalogue) -> dict[str, float]:
    rows = catalogue.rows
    return {id: share for id, share in shares.items() if not (id in rows and _is_paused(catalogue, rows[id]))}


def arm_views(catalogue: Catalogue, ids: list[str], shares: ArmShares, now: int) -> list[ArmView]:
    spent, views = catalogue.budgets.spent_by_owner(now), []
    is_open, is_in_pace = _open_rows(catalogue, now), catalogue.budgets.open_rows(catalogue.budgets.withheld(now))
    for id in ids:
        row, (offers, shows) = catalogue.rows[id], shares.get(id, (0, 0))
        measured = {
            "spent": spent.get(id),
            "share": round(shows / offers, 4) if offers and not _is_paused(catalogue, row) else None,
            "resting": bool(is_open[row] and not is_in_pace[row]),
        }
        views.append(ArmView.model_validate(catalogue.items[row].fields | measured))
    return views


def arm_page(catalogue: Catalogue, shares: ArmShares, now: int, after: str, limit: int, search: str = "") -> ArmPage:
    found, part = catalogue.sorted_ids, search.casefold()
    if part:
        found = [id for id in found if part in id.casefold()]
    start = bisect_right(found, after)
    ids = found[start : start + limit]
    last = ids[-1] if start + limit < len(found) else None
    return ArmPage(arms=arm_views(catalogue, ids, shares, now), next=last, arm_count=len(catalogue))


def findings_of_rules(store: Store, name: str, catalogue: Catalogue, now: int) -> Iterator[tuple[str, str]]:
    budgets = catalogue.budgets
    flights = [each for each, is_spent in zip(budgets.flights, budgets.used_up(now), strict=True) if is_spent]
    if flights := [each for each in flights if each.starts <= now < each.ends]:
        is_periodic = any(each.budget.per != "total" for each in flights)
        yield (
            "budget_spent",
            f"The budget of {named([each.owner for each in flights])} has run out, so it is no longer on offer. Raise "
            "the limit, or remove or disable it."
            + f" A daily or monthly budget starts again at midnight, {catalogue.timezone}."
            * is_periodic,
        )
    if catalogue.campaigns and (unknown := sorted(catalogue.rows_by_campaign.keys() - catalogue.campaigns.keys())):
        yield (
            "unknown_campaign",
            f"Arms belong to {named(unknown)}, which is not among the campaigns, so no campaign's budget or dates hold "
            "for them. Check the spelling, or add it with PATCH /bandits/{name}/campaigns.",
        )
    is_current = _open_rows(catalogue, now)
    shares, unmet = shares_of(store, name) if catalogue.shares else {}, []
    for id, (least, most) in catalogue.shares.items():
        offers, shows = shares.get(id, (0, 0))
        if offers >= _FEWEST_OFFERS and is_current[catalogue.rows[id]]:
            allowed = min(max(shows / offers, least), most)
            margin = _TOLERATED_MISS + _DEVIATIONS * math.sqrt(allowed * (1 - allowed) / offers)
            unmet += [id] * (abs(shows / offers - allowed) > margin)
    if unmet:
        yield (
            "share_unmet",
            f"Recent decisions do not keep to the min_share or max_share of {named(unmet)}. Unless it has just been "
            "set, it cannot be met: too few other arms are on offer with it, or other minimum shares take the room.",
        )
