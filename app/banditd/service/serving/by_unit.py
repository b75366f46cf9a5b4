"""Finds the decision that a reward by unit is for."""

from collections.abc import Mapping
from typing import NamedTuple

from banditd.records import events
from banditd.records.events import Decision
from banditd.records.fields import ArmId
from banditd.store.protocols import Store

# The latest decision is usually the one. A search for an arm then reads these many more at a time.
_PAGES = (1, 15, 240, 744)


class Search(NamedTuple):
    unit: str
    arm: ArmId | None
    before: int


def latest_decisions(store: Store, name: str, searches: Mapping[int, Search]) -> dict[int, tuple[int, Decision]]:
    """The position and the decision, under the key of each search that finds one. The store will say if it is open."""
    found, searches = {}, dict(searches)
    for limit in _PAGES:
        if not searches:
            break
        pages = store.units.entries(name, [(each.unit, each.before) for each in searches.values()], limit)
        for (key, search), entries in zip(list(searches.items()), pages, strict=True):
            del searches[key]
            for entry in entries:
                if entry.kind == events.DECISION and _shows(decision := events.decode_decision(entry.body), search.arm):
                    found[key] = entry.position, decision
                    break
            if entries and key not in found:
                searches[key] = search._replace(before=entries[-1].position)
    return found


def _shows(decision: Decision, arm: ArmId | None) -> bool:
    return arm is None or any(str(decision.arms[slot.arm]) == str(arm) for slot in decision.slots)
