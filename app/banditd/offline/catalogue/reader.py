"""Reads and checks a whole file of arms or campaigns, which is known by its content, whatever it is called."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from banditd.features.flatten import flatten
from banditd.offline.catalogue.base import Flags, Source
from banditd.offline.catalogue.jsonl import JsonLinesSource
from banditd.offline.catalogue.table import TableSource
from banditd.offline.tables.reader import is_json_lines
from banditd.records.arms import Campaign, ListedArm
from banditd.records.errors import Invalid
from banditd.records.limits import Limits

_NEVER = "9999-12-31T23:59:59Z"


class Item(NamedTuple):
    line: int
    id: str | int
    encoded: bytes
    """The arm as JSON, which takes a fraction of the memory of its fields."""
    has_min_share: bool
    value: float | None
    """None if the file leaves it alone."""
    cost: float
    has_other_rules: bool
    """Rules that may conflict with those on the server, even by being cleared."""

    @property
    def has_price(self) -> bool:
        return self.value not in (None, 1) or bool(self.cost)


class Catalogue(NamedTuple):
    source: Source
    items: dict[str, Item]
    """By id as text, in the file's order."""


def read_catalogue(path: Path, flags: Flags, limits: Limits) -> Catalogue:
    if flags.campaigns and (flags.categorical or flags.numeric or flags.lists):
        raise Invalid("Campaigns have no features. Leave out --categorical, --numeric and --list.")
    source = (JsonLinesSource if is_json_lines(path) else TableSource)(path, flags)
    items: dict[str, Item] = {}
    for line, fields in source.arms():
        try:
            item = _checked(line, fields, limits, is_campaign=flags.campaigns)
        except Invalid as error:
            raise source.fault(line, fields["id"], error) from None
        if (first := items.setdefault(str(item.id), item)) is not item:
            raise source.fault(line, item.id, f"{source.unit} {first.line} has the same id. Keep one of the two.")
    return Catalogue(source, items)


def _checked(line: int, fields: dict[str, Any], limits: Limits, *, is_campaign: bool) -> Item:
    # A paced total needs an end, which the server may hold already. It also checks `set_spent`.
    own = {"ends": _NEVER} | {name: value for name, value in fields.items() if name != "set_spent"}
    if is_campaign:
        Campaign.from_fields(own)
    arm = ListedArm.from_fields(own)
    flatten(arm.features, limits, "arm")
    if not str(arm.id) or max(len(str(arm.id)), len(str(arm.campaign or ""))) > limits.max_id_length:
        raise Invalid(f"An id has from 1 to max_id_length, {limits.max_id_length}, characters.")
    budget = fields.get("budget") or {}
    may_need_end = arm.budget is not None and arm.budget.per == "total" and bool(budget.keys() & {"per", "pace"})
    return Item(
        line,
        arm.id,
        msgspec.json.encode(fields),
        has_min_share=bool(arm.min_share),
        value=(1 if arm.value is None else arm.value) if "value" in fields else None,
        cost=arm.cost or 0,
        has_other_rules=may_need_end or bool(fields.keys() - {"id", "features", "value", "cost", "budget", "campaign"}),
    )
