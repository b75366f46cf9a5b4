"""Checks a change of a catalogue before any of it is made."""

import time
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

from banditd.engine.catalogue.catalogue import Catalogue, body_of
from banditd.engine.catalogue.overbooking import overbooked
from banditd.engine.deciding.offer import check_id_length, make_offer
from banditd.policies.registry import check_weighs_worth
from banditd.records.arms import ArmCounts, ArmEdit, Budget, Campaign, CampaignCounts, CampaignEdit, Listed, ListedArm
from banditd.records.errors import Invalid, NotFound, quoted
from banditd.records.limits import Limits

_NAMED_ARMS = 10
_REPORTED = "spent", "share", "resting", "arm_count"  # GET adds these, and its answer may be sent back.


class Edited(NamedTuple):
    catalogue: Catalogue
    bodies: dict[str, bytes | None]
    """Of the arms that differ from before. None for one that is removed."""
    counts: ArmCounts
    spent: dict[str, float]
    """What `set_spent` gave, by id."""


def apply_edit(catalogue: Catalogue, edit: ArmEdit, policy: str, limits: Limits) -> Edited:
    removals, upserted = set(map(str, edit.remove)), set()
    bodies: dict[str, bytes | None] = {id: None for id in removals if id in catalogue.rows}
    spent: dict[str, float] = {}
    removed, ordinals = list(bodies), count(catalogue.items[-1].ordinal + 1 if catalogue.items else 0)
    items = [(field, *each) for field in ("upsert", "update") for each in enumerate(getattr(edit, field))]
    for field, at, given in items:
        sent = given.get("id") if isinstance(given, dict) else given
        if type(sent) not in (str, int):
            raise Invalid(f'Item {at} of "{field}" has no id, which is a string or an integer. Nothing was changed.')
        row = catalogue.rows.get(id := str(sent))
        if row is None and field == "update":
            message = f'Arm {quoted(sent)} is not listed. To add it, send it in "upsert". Nothing was changed.'
            raise NotFound(message, "unknown_arm")
        old = None if row is None else catalogue.items[row]
        try:
            if id in upserted or id in removals:
                raise Invalid('This call names it twice. Name it once; 7 and "7" are one arm.', "duplicate_arm")
            arm = _merged(old.arm if old else sent, given)
            make_offer([arm], limits)
            spent |= _set_spent(id, given, getattr(arm, "budget", None))
            check_id_length(str(getattr(arm, "campaign", "")), "Its campaign", limits)
        except Invalid as error:
            raise Invalid(f"Arm {quoted(sent)}: {error} Nothing was changed.", error.code) from None
        upserted.add(id)
        body = body_of(old.ordinal if old else next(ordinals), arm)
        if not old or body != old.body:
            bodies[id] = body
    new = catalogue.edited([body for body in bodies.values() if body], removed) if bodies else catalogue
    check_rules(new, policy)
    added = len(new) - len(catalogue) + len(removed)
    changed = len(bodies.keys() | spent.keys()) - added - len(removed)
    return Edited(new, bodies, ArmCounts(added=added, changed=changed, removed=len(removed), arm_count=len(new)), spent)


def _merged(old: Any, given: Any) -> Listed:
    if not isinstance(old, dict) and not isinstance(given, dict):
        return old  # type: ignore[no-any-return]
    fields = _merged_fields(old, given)
    if unknown := fields.keys() - ListedArm.model_fields.keys():
        raise Invalid(f'Unknown field {quoted(min(unknown))}: check its spelling, or put it in "features".')
    return ListedArm.from_fields(fields | {"id": old["id"] if isinstance(old, dict) else old})


def _merged_fields(old: Any, given: Any) -> dict[str, Any]:
    fields = (old if isinstance(old, dict) else {}) | (given if isinstance(given, dict) else {})
    budgets = [each.get("budget") for each in (old, given) if isinstance(each, dict)]
    if len(budgets) == 2 and all(isinstance(budget, dict) for budget in budgets):
        fields["budget"] = budgets[0] | budgets[1]  # type: ignore[operator]
    return {name: value for name, value in fields.items() if name not in (*_REPORTED, "set_spent")}


def _set_spent(id: str, given: Any, budget: Budget | None) -> dict[str, float]:
    if not isinstance(given, dict) or (spent := given.get("set_spent")) is None:
        return {}
    if type(spent) not in (int, float) or not 0 <= spent < 1e30:
        raise Invalid('"set_spent" is a number from 0.')
    if budget is None:
        raise Invalid('It has no budget for "set_spent" to correct.')
    return {id: float(spent)}


def edit_campaigns(
    present: Sequence[Campaign], edit: CampaignEdit, limits: Limits
) -> tuple[list[Campaign], CampaignCounts, dict[str, float]]:
    """The campaigns after it, and what `set_spent` gave."""
    before, named_ids, spent = {str(each.id): each for each in present}, set(map(str, edit.remove)), dict[str, float]()
    after = {id: each for id, each in before.items() if id not in named_ids}
    for at, given in enumerate(edit.upsert):
        if not isinstance(given, dict) or type(given.get("id")) not in (str, int) or given["id"] == "":
            raise Invalid(f'Item {at} of "upsert" has no id, which is a string or an integer. Nothing was changed.')
        try:
            if (id := str(given["id"])) in named_ids:
                raise Invalid("This call names it twice. Name it once.")
            check_id_length(id, "Its id", limits)
            after[id] = Campaign.from_fields(_merged_fields(before[id].model_dump() if id in before else {}, given))
            spent |= _set_spent(id, given, after[id].budget)
        except Invalid as error:
            raise Invalid(f"Campaign {quoted(given['id'])}: {error} Nothing was changed.", error.code) from None
        named_ids.add(id)
    counts = CampaignCounts(
        added=len(after.keys() - before.keys()),
        changed=sum(id in before and (each != before[id] or id in spent) for id, each in after.items()),
        removed=len(before.keys() - after.keys()),
        campaign_count=len(after),
    )
    return list(after.values()), counts, spent


def check_rules(catalogue: Catalogue, policy: str) -> None:
    if catalogue.priced:
        check_weighs_worth(policy, named(catalogue.priced))
    if rivals := overbooked(catalogue, 1000 * time.time()):
        total = sum(catalogue.shares[id][0] for id in rivals)
        raise Invalid(
            f"The minimum shares of {named(rivals)} add up to {total:.4g}, and they can be on offer together. "
            "Lower them to a sum of 1, or keep the arms apart with dates or `when`. Nothing was changed.",
            "rule_unmet",
        )


def named(ids: Sequence[str]) -> str:
    rest = f" and {len(ids) - _NAMED_ARMS:,} more" if len(ids) > _NAMED_ARMS else ""
    return ", ".join(map(quoted, ids[:_NAMED_ARMS])) + rest
