"""Notices features that were probably meant as rules. As features, they keep no arm from being shown."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from banditd.offline.tables.batch import folded
from banditd.records.errors import quoted

_AT = "( (date|time|datetime|at|on|day))?"
_NAMES = {
    "ends": f"(ends?|expir(y|es|ation)|stop){_AT}|(valid|active|available|show) (until|to|through)|until|deadline",
    "starts": f"(starts?|begins?){_AT}|(valid|active|available|show) from",
    "budget": r".*\bbudget\b.*|(daily|monthly|total|spend|impressions?) (cap|limit)|max (spend|impressions)",
    "enabled": "(is )?(enabled?|disabled|inactive|paused|archived|deleted|hidden)",
    "value": "bid|(max )?cpc|payout",
    "min_share": "min(imum)? (traffic )?share",
    "max_share": "max(imum)? (traffic )?share",
}
_WHEN = re.compile(r"(?i)when[ _:-]+(.+)")
# Every shop's export has some of these, so they count only where a value says that the arm is off.
_STATE = re.compile("(is )?(status|state|active|published|availability|available|in stock|live|visible)")
_OFF = {"false", "no", "0", "0.0", "off", "draft", "archived", "paused", "inactive", "disabled", "expired", "ended"}
_OFF |= {"out of stock", "sold out", "discontinued"}


class NearRules:
    def __init__(self) -> None:
        self._found: dict[str, str] = {}

    def notice(self, name: str, values: Sequence[Any]) -> None:
        rule, is_state = _resembled(name)
        if rule and (not is_state or any(folded(str(value)) in _OFF for value in values)):
            self._found[name] = rule

    def warnings(self, to_keep: str) -> Iterator[str]:
        for name, rule in self._found.items():
            how = {"enabled": ", with true for the arms to show", "budget": ", with its period in 'budget_per'"}
            yield (
                f"Warning: {quoted(name)} looks like a rule, but was read as a feature, which limits nothing. For a "
                f"rule, name it {quoted(rule)}{how.get(rule, '')}. If it is a feature, {to_keep}."
            )


@lru_cache(4096)
def _resembled(name: str) -> tuple[str | None, bool]:
    """The rule, and whether only the column's values can tell."""
    words = folded(re.sub(r"(?<=[a-z])(?=[A-Z])|\.", " ", name))
    if when := _WHEN.fullmatch(name):
        return f"when.{when[1]}", False
    if _STATE.fullmatch(words):
        return "enabled", True
    named = [rule for rule, pattern in _NAMES.items() if re.fullmatch(pattern, words)]
    misspelled = get_close_matches(words, ("budget", "enabled", "min_share", "max_share", "value"), cutoff=0.8)
    return next(iter(named + misspelled), None), False
