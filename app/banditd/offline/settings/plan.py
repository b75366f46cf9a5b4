"""What it takes to make a bandit as a file defines it. It does no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.edits import apply_edit
from banditd.offline.settings.definition import SETTINGS, Definition, Deployed, Fields
from banditd.offline.settings.dump import as_toml
from banditd.records.arms import ArmEdit, Campaign
from banditd.records.config import MODEL_SETTINGS
from banditd.records.limits import Limits
from banditd.records.objective import with_names

_SHOWN_ITEMS, _SHOWN_CHARACTERS = 30, 200
_encode = msgspec.json.Encoder(order="sorted").encode

Changes = dict[str, tuple[Any, Any]]
"""By name or id, what it is and what it becomes. None where it is absent."""


def changes_between(before: Fields, after: Fields) -> Changes:
    pairs = ((key, before.get(key), after.get(key)) for key in before | after)
    # Compared as JSON, since in Python true equals 1.
    return {key: (old, new) for key, old, new in pairs if _encode(old) != _encode(new)}


@dataclass
class Plan:
    name: str
    wanted: Definition
    present: Deployed | None
    settings: Changes
    campaigns: Changes
    arms: Changes

    @property
    def is_empty(self) -> bool:
        return not (self.settings or self.campaigns or self.arms)

    @property
    def reshaped(self) -> list[str]:
        """The changes that take a new model, where there is learning to lose."""
        return [name for name in MODEL_SETTINGS if name in self.settings and self.present and self.present.has_learned]

    def is_part_of(self, shown: "Plan") -> bool:
        """Whether it would overwrite only what `shown` would, with the same."""
        settings = {name: change for name, change in self.settings.items() if name != "metrics"}
        pairs = (settings, shown.settings), (self.campaigns, shown.campaigns), (self.arms, shown.arms)
        return all(
            key in theirs and changes_between(*_sides(key, change)) == changes_between(*_sides(key, theirs[key]))
            for own, theirs in pairs
            for key, change in own.items()
        )

    def check(self, limits: Limits) -> None:
        """As the server would check the outcome, so that a bad file is refused before any of it is applied."""
        campaigns = after(self.present.campaigns if self.present else {}, self.campaigns).values()
        arms = after(self.present.arms if self.present else {}, self.arms).values()
        settings = self.wanted.settings
        empty = Catalogue().under(map(Campaign.from_fields, campaigns), settings["timezone"])
        apply_edit(empty, ArmEdit(upsert=list(arms)), settings["policy"]["name"], limits)

    def lines(self) -> Iterator[str]:
        if self.is_empty:
            yield f"{self.name}: no changes."
        else:
            yield f"{self.name}:" if self.present else f"{self.name} is new:"
        yield from (f"  {_line(name, *change)}" for name, change in self.settings.items())
        for noun, changes in ("campaign", self.campaigns), ("arm", self.arms):
            yield from _lines_of(noun, changes)
        if not self.present and "rollout" not in self.settings:
            yield "  The file names no rollout or ramp, so the policy decides every request."
        if self.present and self.present.is_stopped:
            yield f"  It is stopped, and stays so until POST /bandits/{self.name}/resume."


def _sides(key: str, change: tuple[Any, Any]) -> list[Fields]:
    return [side if isinstance(side, dict) else {} if side is None else {key: side} for side in change]


def after(present: dict[str, Fields], changes: Changes) -> dict[str, Fields]:
    merged = present | {id: new for id, (_, new) in changes.items()}
    return {id: fields for id, fields in merged.items() if fields}


def plan_for(name: str, wanted: Definition, present: Deployed | None) -> Plan:
    before, settings = present.settings if present else {}, dict(wanted.settings)
    if (rollout := _rollout(before, settings)) is not None:
        settings["rollout"] = rollout
    # Rewards add to the metrics, and taking one off would drop its figures.
    settings["metrics"] = with_names(before.get("metrics", []), [*settings["metrics"], *settings["objective"]])
    changes = changes_between(before, settings)
    return Plan(
        name,
        wanted,
        present,
        {setting: changes[setting] for setting in SETTINGS if setting in changes},
        _listed_changes(present.campaigns if present else {}, wanted.campaigns),
        _listed_changes(present.arms if present else {}, wanted.arms),
    )


def _rollout(before: Fields, wanted: Fields) -> float | None:
    """Under a ramp a file may lower the rollout, but not raise it. New steps start at the first."""
    if "ramp" not in wanted:
        return wanted.get("rollout", before.get("rollout"))
    steps = wanted["ramp"]["steps"]
    # Whoever set the rollout to 0 during a ramp wants the policy off, until a file names another.
    is_halted = "ramp" in before and not before["rollout"] and "rollout" not in wanted
    reached = before["rollout"] if is_halted or steps == before.get("ramp", {}).get("steps") else steps[0]
    return float(min(reached, wanted.get("rollout", 1)))


def _listed_changes(present: dict[str, Fields], wanted: dict[str, Fields] | None) -> Changes:
    if wanted is None:
        return {}
    merged = dict(wanted)
    for id in present.keys() & wanted.keys():
        pause = {"enabled": present[id]["enabled"]} if "enabled" in present[id] else {}
        merged[id] = pause | wanted[id] | {"id": present[id]["id"]}
    return changes_between(present, merged)


def _lines_of(noun: str, changes: Changes) -> Iterator[str]:
    if not changes:
        return
    removed, added = ([id for id, change in changes.items() if change[side] is None] for side in (1, 0))
    changed = [id for id, change in changes.items() if None not in change]
    yield f"  {noun}s: {len(added):,} to add, {len(changed):,} to change, {len(removed):,} to remove"
    for ids in removed, changed, added:
        yield from (f"    {_line(as_toml(id), *changes[id])}" for id in ids[:_SHOWN_ITEMS])
        if len(ids) > _SHOWN_ITEMS:
            yield f"    and {len(ids) - _SHOWN_ITEMS:,} more"


def _line(name: str, old: Any, new: Any) -> str:
    if old is None or new is None:
        return f"+ {name} = {_shown(new)}" if old is None else f"- {name} = {_shown(old)}"
    return f"~ {name}: {'; '.join(_differences('', old, new))}"


def _differences(path: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict) and (path or old.get("name") == new.get("name")):
        for key, change in changes_between(old, new).items():
            yield from _differences(f"{path}.{key}" if path else key, *change)
    else:
        yield f"{path} {_shown(old)} -> {_shown(new)}".lstrip()


def _shown(value: Any) -> str:
    text = "none" if value is None else as_toml(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 3]}..."
