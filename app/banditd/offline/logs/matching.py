"""Compares a log's arms and features with those that a bandit knows. What matches nothing teaches nothing."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode

import httpx
import msgspec

from banditd.engine.catalogue.conditions import name_of
from banditd.engine.report.levels import MOST_FEATURES
from banditd.features.flatten import Features, flatten
from banditd.offline.connection import call
from banditd.offline.logs.arm_names import KnownArms
from banditd.offline.logs.base import id_of
from banditd.offline.tables.batch import listed
from banditd.records.errors import BanditdError, quoted
from banditd.records.logged import LoggedOutcome
from banditd.records.report import MOST_ARMS

_MOST_NAMES, _PAGE = 100_000, 1000


class _Arm(msgspec.Struct):
    id: str | int


class _Page(msgspec.Struct):
    arms: list[_Arm]
    next: str | None


class _Shown(msgspec.Struct):
    arm: str


class _Feature(msgspec.Struct):
    name: str
    kind: str


class _Report(msgspec.Struct):
    arms: list[_Shown] = []
    features: list[_Feature] = []
    example_context: dict[str, Any] = {}


class Known(NamedTuple):
    listed: KnownArms
    shown: KnownArms
    features: dict[str, str]
    """The kind of each, by its name with dots."""


def fetch_known(client: httpx.Client, path: str) -> Known:
    """It only serves warnings and spelling, so a server that cannot tell is taken to know nothing."""
    own: list[str] = []
    report = _Report()
    with suppress(BanditdError):
        after: str | None = ""
        while after is not None:
            page = call(client, "GET", f"{path}/arms?{urlencode({'after': after, 'limit': _PAGE})}", _Page)
            own, after = own + [str(arm.id) for arm in page.arms], page.next
        report = call(client, "GET", f"{path}/report?limit={MOST_ARMS}", _Report)
    features = dict(_kinds(flatten(report.example_context))) | {each.name: each.kind for each in report.features}
    return Known(KnownArms(own), KnownArms(each.arm for each in report.arms), features)


def _kinds(context: Features) -> Iterator[tuple[str, str]]:
    """Without vectors, which a report does not name in full."""
    for key in set(context.keys):
        if int not in map(type, key):
            yield name_of(key) or "context", "number" if key[-1] is None else "category"


class Matching:
    def __init__(self, known: Known) -> None:
        self._known, self._has_context = known, False
        self._last_offer: object = None
        self._offered: set[str] = set()
        self._played: set[str] = set()
        self._features: dict[str, str] = {}

    def add(self, outcome: LoggedOutcome, context: Features) -> None:
        if len(self._offered) < _MOST_NAMES:
            self._played.add(str(outcome.arm))
            if outcome.arms is not self._last_offer:
                self._offered.update(str(id_of(arm)) for arm in outcome.arms)
                self._last_offer = outcome.arms
        if len(self._features) < _MOST_NAMES:
            self._features.update(_kinds(context))
        self._has_context |= bool(context.keys)

    def spellings(self) -> dict[str, str]:
        """The bandit's name for each arm that the log spells otherwise. Two of the log's arms never become one."""
        own, shown = self._known.listed, self._known.shown
        names = {
            arm: name if (name := own.spelling_of(arm)) in own.names else shown.spelling_of(arm)
            for arm in sorted(self._offered)
        }
        uses = Counter(names.values())
        return {arm: name for arm, name in names.items() if name != arm and uses[name] == 1}

    def notes(self) -> Iterator[str]:
        known, spellings = self._known, self.spellings()
        if spellings:
            yield f"The arms {listed(list(spellings))} are learned as the bandit's {listed(list(spellings.values()))}."
        arms = known.listed.names | known.shown.names
        if arms and (unknown := sorted(self._played - arms.keys() - spellings.keys())):
            yield f"Warning: the bandit knows none of the arms {listed(unknown)}. It knows {listed(list(arms))}."
        if known.features and not self._has_context:
            yield f"Warning: the rows have no context, and the bandit knows {listed(sorted(known.features))}."
        # A report follows only so many features, so the bandit may know more than it names.
        is_complete = len(known.features) < MOST_FEATURES // 2
        unknown = sorted(self._features.keys() - known.features.keys())
        if known.features and unknown and (is_complete or len(unknown) == len(self._features)):
            yield (
                f"Warning: the bandit knows none of the features {listed(unknown)}. They help only if requests name "
                f"them alike. It knows {listed(sorted(known.features))}."
            )
        for name, kind in sorted(self._features.items()):
            if known.features.get(name, kind) != kind:
                flag = "--categorical" if kind == "number" else "--numeric"
                yield (
                    f"Warning: {quoted(name)} is a {kind} in the log, and a {known.features[name]} to the bandit. "
                    f"For a table, pass {flag} {quoted(name)}."
                )
