"""A bandit's own arms. An edit gives a new catalogue, so a request never sees half of one."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from banditd.engine.catalogue.budgets import NO_BUDGET, Budgets, Flight
from banditd.engine.catalogue.conditions import Conditions, values_of
from banditd.engine.catalogue.feature_table import FeatureTable
from banditd.engine.deciding.descriptions import UNDESCRIBED, Description, description_of
from banditd.engine.deciding.offer import Offer, offer_of
from banditd.features.flatten import NO_FEATURES, Features, flatten
from banditd.features.rows import grown
from banditd.records.arms import BY_ARM, BY_CAMPAIGN, Budget, Campaign, Listed, unix_ms
from banditd.records.fields import ArmId, Condition

LARGE = 1000
"""A catalogue with more arms than this is shortlisted, and GET does not list it."""
_CACHED_DESCRIPTIONS, _DROPPED_DESCRIPTIONS = 8192, 32
_ARMS_A_STEP, _SAMPLED_ARMS = 10_000, 100
_VALUE, _COST, _STARTS, _ENDS, _CONDITION, _CAMPAIGN = range(6)
_NO_RULES, _NEVER = (1, 0, -math.inf, math.inf, 0, 0), (1, 0, math.inf, math.inf, 0, 0)
_NO_ROWS = np.zeros(0, np.intp)


class Item(msgspec.Struct, frozen=True, gc=False):
    """The garbage collector does not track it, or each full collection would walk the whole catalogue."""

    sent: ArmId
    ordinal: int
    body: bytes
    """As the store keeps it: a JSON list of the ordinal and the arm."""

    @property
    def arm(self) -> Any:
        """Its id alone, or its fields."""
        return msgspec.json.decode(self.body)[1]

    @property
    def fields(self) -> dict[str, Any]:
        return arm if isinstance(arm := self.arm, dict) else {"id": arm}


def body_of(ordinal: int, arm: Listed) -> bytes:
    return msgspec.json.encode([ordinal, arm if isinstance(arm, (str, int)) else arm.model_dump()])


class Catalogue:
    def __init__(self) -> None:
        self.version = 0
        """The position in the log of the edit or the configuration that it stands at."""
        self.rows: dict[str, int] = {}
        self.items: list[Item] = []
        """By row, in the order of listing. A removed arm keeps its row until half of the rows are such."""
        self.rules = np.zeros((6, 0))  # [value, cost, start, end, condition and campaign, rows]
        self.shares: dict[str, tuple[float, float]] = {}
        self.budget_of: dict[str, Budget] = {}
        self.campaigns: dict[str, Campaign] = {}
        self.timezone = "UTC"
        """Both are the configuration's."""
        self.budgets = Budgets([], {}, np.zeros((2, 0), np.int32), self.timezone)
        self.features = FeatureTable()
        self.rare_scores = np.zeros(0, np.float32)
        """What shortlists have lately found each arm's rare features to add to its score."""
        self._conditions: dict[bytes, int] = {b"{}": 0}
        self._campaign_numbers = {"": 0}
        self._described: dict[str, Description] = {}
        self._current = (0.0, 0.0, np.zeros(0, np.bool_))

    @classmethod
    def of(cls, arms: Sequence[Listed]) -> "Catalogue":
        return cls().edited([body_of(ordinal, arm) for ordinal, arm in enumerate(arms)], ())

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Item]:
        return map(self.items.__getitem__, self.rows.values())

    def edited(self, bodies: Sequence[bytes], removed: Iterable[str]) -> "Catalogue":
        """Removes first. The bodies have been checked, and new arms come in the order of their ordinals."""
        new = Catalogue()
        for name in ("rows", "items", "shares", "budget_of", "_conditions", "_campaign_numbers", "_described"):
            setattr(new, name, copy.copy(getattr(self, name)))
        new.rules, new.features, new.budgets = self.rules.copy(), self.features, self.budgets
        new.campaigns, new.timezone = self.campaigns, self.timezone
        changed: dict[int, Features] = {}
        for id in removed:
            if (row := new.rows.pop(id, None)) is not None:
                new._forget(id)
                new.rules[:, row], changed[row] = _NEVER, NO_FEATURES
        for start in range(0, max(len(bodies), 1), _ARMS_A_STEP):  # In steps, since decoded arms are large.
            new.rules = grown(new.rules, len(new.items) + _ARMS_A_STEP, axis=1)
            for body in bodies[start : start + _ARMS_A_STEP]:
                new._put(body, changed)
            if changed:
                new.features, changed = new.features.edited(changed, len(new.items)), {}
        new.rules = new.rules[:, : len(new.items)].copy()
        unused = max(len(new._conditions), len(new._campaign_numbers), new.features.unused_keys) // 2
        if max(len(new.items), unused) > 2 * len(new) + LARGE:
            empty = Catalogue().under(self.campaigns.values(), self.timezone)
            empty.budgets = self.budgets
            return empty.edited([item.body for item in new], ())
        new.rare_scores = grown(self.rare_scores, len(new.items))
        new.budgets = new._budgets_after(self)
        return new

    def under(self, campaigns: Iterable[Campaign], timezone: str) -> "Catalogue":
        by_id = {str(each.id): each for each in campaigns}
        if (by_id, timezone) == (self.campaigns, self.timezone):
            return self
        new = Catalogue()
        vars(new).update({name: getattr(self, name) for name in vars(new).keys() - {"_current"}})
        new.campaigns, new.timezone = by_id, timezone
        new.budgets = new._budgets_after(self)
        return new

    def _forget(self, id: str) -> None:
        for by_id in (self.shares, self.budget_of, self._described):
            by_id.pop(id, None)

    def _put(self, body: bytes, changed: dict[int, Features]) -> None:
        ordinal, arm = msgspec.json.decode(body)
        fields = arm if isinstance(arm, dict) else {"id": arm}
        row = self.rows.setdefault(id := str(fields["id"]), len(self.items))
        # Compared as JSON, since in Python true equals 1.
        if row == len(self.items) or _features_text(self.items[row].fields) != _features_text(fields):
            changed[row] = flatten(fields.get("features"))
        self.items[row : row + 1] = [Item(fields["id"], ordinal, body)]
        self._forget(id)
        if fields.keys() <= {"id", "features"}:
            self.rules[:, row] = _NO_RULES
            return
        campaigns = self._campaign_numbers
        self.rules[:, row] = (
            fields.get("value", 1),
            fields.get("cost", 0),
            *_dates_of(fields.get("starts"), fields.get("ends"), fields.get("enabled")),
            self._conditions.setdefault(msgspec.json.encode(fields.get("when", {})), len(self._conditions)),
            campaigns.setdefault(str(fields.get("campaign", "")), len(campaigns)),
        )
        if (share := (fields.get("min_share", 0.0), fields.get("max_share", 1.0))) != (0, 1):
            self.shares[id] = share
        if "budget" in fields:
            self.budget_of[id] = Budget.model_construct(**fields["budget"])

    def _budgets_after(self, old: "Catalogue") -> Budgets:
        rows = [self.rows[id] for id in self.budget_of]
        dated = zip(self.budget_of.items(), self.dates[:, rows].T.tolist(), strict=True)
        flights = [Flight(id, False, budget, *dates) for (id, budget), dates in dated]
        of_rows = np.full((2, len(self.items)), NO_BUDGET, np.int32)
        of_rows[0, rows] = np.arange(len(rows))
        for id, each in self.campaigns.items():
            if each.budget:
                of_rows[1, self.rows_by_campaign.get(id, _NO_ROWS)] = len(flights)
                flights.append(Flight(id, True, each.budget, *_dates_of(each.starts, each.ends, each.enabled)))
        budgets = Budgets(flights, self.rows, of_rows, self.timezone)
        budgets.take_over(old.budgets)
        return budgets

    @property
    def prices(self) -> np.ndarray:  # [2, rows]
        return self.rules[_VALUE : _COST + 1]

    @cached_property
    def dates(self) -> np.ndarray:  # [2, rows]
        """Within its campaign's. An arm that is disabled or removed never starts."""
        if not self.campaigns:
            return self.rules[_STARTS : _ENDS + 1]
        own = [self.campaigns.get(id) or Campaign(id=id) for id in self._campaign_numbers]
        starts, ends = np.array([_dates_of(each.starts, each.ends, each.enabled) for each in own])[self._of_rows].T
        return np.array([np.maximum(self.rules[_STARTS], starts), np.minimum(self.rules[_ENDS], ends)])

    @cached_property
    def _of_rows(self) -> np.ndarray:  # [rows]: the number of each arm's campaign
        return np.array(self.rules[_CAMPAIGN], np.intp)

    @cached_property
    def rows_by_campaign(self) -> dict[str, np.ndarray]:
        order = self._of_rows.argsort(kind="stable")
        parts = np.split(order, self._of_rows[order].searchsorted(np.arange(1, len(self._campaign_numbers))))
        return {id: rows for id, rows in zip(self._campaign_numbers, parts, strict=True) if id and len(rows)}

    @cached_property
    def _campaign_ids(self) -> list[str]:
        return list(self._campaign_numbers)

    @property
    def has_campaigns(self) -> bool:
        return len(self._campaign_numbers) > 1

    @property
    def is_targeted(self) -> bool:
        return len(self._conditions) > 1

    def campaign_of(self, id: str) -> str:
        """Empty for none."""
        return "" if (row := self.rows.get(id)) is None else self._campaign_ids[self._of_rows[row]]

    def groups_of(self, id: str, features: Features, by: str) -> Iterable[str]:
        """What an arm counts as, for a cap or for `max_per`."""
        if by == BY_ARM:
            return (id,)
        return (campaign,) if by == BY_CAMPAIGN and (campaign := self.campaign_of(id)) else values_of(features, by)

    def rows_in(self, by: str, group: str) -> Sequence[int] | np.ndarray:
        """Those whose `groups_of` has this one."""
        if by == BY_ARM:
            return [self.rows[group]] if group in self.rows else []
        having = self.features.rows_by_value(by).get(group, _NO_ROWS)
        if by != BY_CAMPAIGN:
            return having
        return np.append(self.rows_by_campaign.get(group, _NO_ROWS), having[self._of_rows[having] == 0])

    @cached_property
    def priced(self) -> list[str]:
        """A few of the arms that have a value or a cost."""
        return [
            str(self.items[row].sent) for row in np.flatnonzero(np.not_equal(self.prices.T, (1, 0)).any(axis=1))[:3]
        ]

    @cached_property
    def restricts(self) -> bool:
        """Whether any arm is ever kept off an offer."""
        rules = np.vstack([self.dates, self.rules[_CONDITION]])
        rules = rules[:, list(self.rows.values())] if len(self) < len(self.items) else rules
        return bool(self.budgets) or bool(np.not_equal(rules.T, _NO_RULES[_STARTS:_CAMPAIGN]).any())

    @cached_property
    def floors(self) -> list[str]:
        return [id for id, (least, _) in self.shares.items() if least]

    @cached_property
    def sorted_ids(self) -> list[str]:
        return sorted(self.rows)

    @cached_property
    def mean_size(self) -> int:
        """Of an arm's features, as JSON."""
        sample = self.items[:: 1 + len(self.items) // _SAMPLED_ARMS]
        return sum(len(_features_text(item.fields)) for item in sample) // max(len(sample), 1)

    def describe(self, id: str) -> Description:
        if (description := self._described.get(id)) is None:
            if (row := self.rows.get(id)) is None:
                return UNDESCRIBED
            if len(self._described) >= _CACHED_DESCRIPTIONS:  # A few at a time: freeing all would stall a request.
                for oldest in list(islice(self._described, _DROPPED_DESCRIPTIONS)):
                    self._described.pop(oldest, None)
            description = self._described[id] = description_of(self.items[row].fields.get("features"), None)
        return description

    @cached_property
    def whole(self) -> Offer:
        return self.offer(list(self.rows.values()))

    def offer(self, rows: list[int]) -> Offer:
        sent = [self.items[row].sent for row in rows]
        ids = tuple(map(str, sent))
        offer = offer_of(sent, ids, list(map(self.describe, ids)))
        offer.prices = self.prices[:, rows] if self.priced else None
        return offer

    def allowed(self, context: Features, now: int) -> np.ndarray:  # bool [rows]
        """By their dates, `enabled` and `when`."""
        since, until, current = self._current
        if not since <= now < until:
            dates = self.dates
            since, until = dates[dates <= now].max(initial=-math.inf), dates[dates > now].min(initial=math.inf)
            self._current = since, until, (current := (dates[0] <= now) & (now < dates[1]))
        if not self.is_targeted:
            return current.copy()
        conditions, of_rows = self._tests
        allowed: np.ndarray = current & conditions.holding(context)[of_rows]
        return allowed

    @cached_property
    def _tests(self) -> tuple[Conditions, np.ndarray]:
        conditions: list[Condition] = [msgspec.json.decode(text) for text in self._conditions]
        return Conditions(conditions), self.rules[_CONDITION].astype(np.intp)


def _dates_of(starts: str | None, ends: str | None, enabled: bool | None) -> tuple[float, float]:
    first = math.inf if enabled is False else unix_ms(starts) if starts else -math.inf
    return first, unix_ms(ends) if ends else math.inf


def _features_text(fields: dict[str, Any]) -> bytes:
    return msgspec.json.encode(fields.get("features"))
