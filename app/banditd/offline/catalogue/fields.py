"""From a flat record, such as a table's row, to an arm as the API takes it."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any

import msgspec

from banditd.offline.tables.batch import folded
from banditd.offline.tables.json_lines import UNREADABLE
from banditd.offline.tables.structures import items_in, structure_in
from banditd.records.errors import Invalid, quoted

NUMBERS = ("value", "cost", "min_share", "max_share", "budget", "set_spent")
WHEN_PREFIX = "when."
CAMPAIGN = "campaign"
"""Both a rule and a feature, so that `where` can test it."""
_BUDGET_PARTS = ("budget_per", "budget_of", "budget_pace")
_CAMPAIGN_RULES = ("budget", *_BUDGET_PARTS, "starts", "ends", "enabled", "set_spent")
_RULES = {folded(rule): rule for rule in (*NUMBERS, *_CAMPAIGN_RULES, CAMPAIGN, "when")}
_RULES["budget limit"] = "budget"
_TRUTHS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0"), False)


@lru_cache(4096)
def rule_of(name: str) -> str | None:
    """The rule that a column or key stands for, however it is spelled. None for a feature."""
    if name.casefold().startswith(WHEN_PREFIX):
        return WHEN_PREFIX + name[len(WHEN_PREFIX) :].strip()
    return _RULES.get(folded(name.replace(".", " ")))


def rules_among(names: Iterable[str]) -> dict[str, str]:
    """For each rule that one of `names` stands for, that name."""
    found: dict[str, str] = {}
    for name in names:
        if (rule := rule_of(name)) and (other := found.setdefault(rule, name)) != name:
            raise Invalid(f"{quoted(other)} and {quoted(name)} both give {rule}. Remove one, or --ignore it.")
    if "budget" not in found and (part := next(filter(None, map(found.get, _BUDGET_PARTS)), None)):
        raise Invalid(f"{quoted(part)} needs 'budget' beside it, with the limit.")
    if "when" in found and (part := next((name for rule, name in found.items() if rule.startswith(WHEN_PREFIX)), None)):
        raise Invalid(f"{quoted(found['when'])} and {quoted(part)} both give when. Remove one, or --ignore it.")
    return found


def check_campaign_rules(names: Iterable[str]) -> None:
    """A campaign has no features, so any other name is a mistake, or a rule that would not hold."""
    for name in names:
        if rule_of(name) not in _CAMPAIGN_RULES:
            raise Invalid(
                f"{quoted(name)} is not a field of a campaign. Use one of {', '.join(_CAMPAIGN_RULES)}, or --ignore it."
            )


def rule_fields(rules: dict[str, Any], zone: tzinfo | None) -> dict[str, Any]:
    """`rules` has the names that `rule_of` gives. A None stays, since it clears its rule."""
    fields: dict[str, Any] = {}
    for rule, value in rules.items():
        if rule.startswith(WHEN_PREFIX):
            fields.setdefault("when", None)
            if value is not None:
                fields["when"] = (fields["when"] or {}) | {rule.removeprefix(WHEN_PREFIX): _choices(rule, value)}
        elif rule in _BUDGET_PARTS:
            continue
        elif value is None:
            fields[rule] = None
        elif rule == "budget":
            fields[rule] = _budget(value, rules)
        elif not isinstance(value, str):
            fields[rule] = value
        elif rule in ("starts", "ends"):
            fields[rule] = _time(rule, value, zone)
        elif rule == "enabled":
            fields[rule] = _truth(rule, value)
        else:
            fields[rule] = from_json(rule, value, '{"country": ["FR", "BE"]}') if rule == "when" else value
    return fields


def from_json(name: str, text: str, example: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except UNREADABLE:
        raise Invalid(f"{quoted(text)} in {quoted(name)} is not JSON such as {example}.") from None


def _budget(limit: Any, rules: dict[str, Any]) -> dict[str, Any]:
    given = {part: rules[f"budget_{part}"] for part in ("per", "of", "pace") if f"budget_{part}" in rules}
    if isinstance(given.get("per"), str):
        given["per"] = given["per"].lower()
    if isinstance(given.get("pace"), str):
        given["pace"] = _truth("budget_pace", given["pace"])
    return (limit if isinstance(limit, dict) else {"limit": limit}) | given


def _choices(rule: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    if isinstance(found := structure_in(value), list):
        return found
    if value.startswith("["):
        return from_json(rule, value, '["FR", "BE"]')
    if "|" not in value and ("," in value or ";" in value):
        raise Invalid(
            f"{quoted(value)} in {quoted(rule)} could be one value or several. Put bars between values, as in FR|BE, "
            f"write a JSON list, or pass --list {quoted(rule)}."
        )
    return items_in(value)


def _truth(rule: str, text: str) -> bool:
    if (truth := _TRUTHS.get(text.lower())) is None:
        raise Invalid(f"{quoted(text)} in {quoted(rule)} is not true, false, yes, no, 1 or 0.")
    return truth


def _time(rule: str, text: str, zone: tzinfo | None) -> str:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise Invalid(
            f"{quoted(text)} in {quoted(rule)} is not a time such as 2027-01-31 or 2027-01-31T09:00:00Z. In a "
            "spreadsheet, format the column as YYYY-MM-DD, or YYYY-MM-DD HH:MM."
        ) from None
    # A day without a time is included whole. Databases write 9999-12-31 for "never", and it has no next day.
    if rule == "ends" and _is_day(text) and time.date() < date.max:
        time += timedelta(days=1)
    if not (time.tzinfo or zone):
        raise Invalid(
            f"{quoted(text)} in {quoted(rule)} has no time zone. Pass one, as in --timezone UTC or --timezone "
            "Europe/Paris, or write times such as 2027-01-31T09:00:00Z."
        )
    return time.replace(tzinfo=time.tzinfo or zone).isoformat()


def _is_day(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True
