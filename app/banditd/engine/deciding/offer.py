"""The arms that a request offers."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from banditd.engine.deciding.descriptions import UNDESCRIBED, Description, describe
from banditd.features.flatten import Features
from banditd.features.signals import with_signals
from banditd.records.errors import Invalid, quoted
from banditd.records.fields import Arm, ArmId, DescribedArm
from banditd.records.limits import Limits

TRIAL_SHARE = 0.04
"""Of each slot, for new arms."""


@dataclass
class Offer:
    """The arms of one request."""

    sent: list[ArmId]
    ids: tuple[str, ...]
    """As text: 7 and "7" are one arm."""
    descriptions: list[Description] | None
    """None where no arm has features."""
    features: list[Features]
    prices: np.ndarray | None = None  # [2, k]: each arm's value and cost. None where no arm has either.
    is_shortlist: bool = False
    may_keep: Callable[[str], bool] | None = None
    """Tells whether a sticky unit may keep an arm that is missing, since a shortlist or pacing has left it out."""
    signals: np.ndarray | None = None  # [k, SIGNALS], where the bandit keeps history
    trial: str = ""
    """A new arm that gets `trial_share` of each slot, whatever the policy thinks of it."""
    trial_share: float = 0.0
    contenders: frozenset[str] | None = None
    """Under `goal: decide`: the arms that share the first slot evenly. Empty once the policy decides again."""
    reasons: dict[str, list[str]] | None = None
    """Where they are asked for: the likes that speak for each arm."""

    def features_of(self, arm: int) -> Features:
        """With its signals."""
        own = self.features[arm]
        return own if self.signals is None else with_signals(own, self.signals[arm].tolist())

    def among(self, arms: list[int]) -> "Offer":
        if len(arms) == len(self.ids):
            return self
        descriptions = [self.descriptions[arm] for arm in arms] if self.descriptions else None
        sent, features = [self.sent[arm] for arm in arms], [self.features[arm] for arm in arms]
        prices = None if self.prices is None else self.prices[:, arms]
        ids, signals = tuple(self.ids[arm] for arm in arms), None if self.signals is None else self.signals[arms]
        narrowed = Offer(sent, ids, descriptions, features, prices, signals=signals, contenders=self.contenders)
        narrowed.trial, narrowed.trial_share = self.trial, self.trial_share
        return narrowed

    def reserved(self) -> list[float]:
        """The chance that each arm has whatever the policy thinks."""
        if self.contenders and self.contenders <= set(self.ids):  # So not after a slot has taken one of them.
            return [(arm in self.contenders) / len(self.contenders) for arm in self.ids]
        return [(arm == self.trial) * self.trial_share for arm in self.ids]


def make_offer(
    arms: Sequence[Arm], limits: Limits | None = None, listed: Callable[[str], Description] = lambda _: UNDESCRIBED
) -> Offer:
    """An arm with no features of its own has those that are `listed` for its id."""
    if limits and len(arms) > limits.max_arms:
        raise Invalid(f"There are {len(arms)} arms; max_arms is {limits.max_arms}.", "limit_exceeded")
    whole = {} if set(map(type, arms)) <= {str, int} else _whole_arms(arms)
    sent: list[Any] = list(arms)
    for at, arm in whole.items():
        sent[at] = arm.id
    ids = tuple(map(str, sent))
    if len(distinct := set(ids)) < len(ids):
        repeated = quoted(Counter(ids).most_common(1)[0][0])
        raise Invalid(f'Arm {repeated} is offered twice. List it once; 7 and "7" are one arm.', "duplicate_arm")
    if "" in distinct:
        raise Invalid("An arm id is empty. Give each arm a name or a number.")
    if limits and ids:
        check_id_length(max(ids, key=len), "An arm id", limits)
    if own := {at: describe(arm, limits) for at, arm in whole.items() if arm.features is not None}:
        return offer_of(sent, ids, [own.get(at) or listed(id) for at, id in enumerate(ids)])
    return offer_of(sent, ids, list(map(listed, ids)))


def offer_of(sent: list[ArmId], ids: tuple[str, ...], descriptions: list[Description]) -> Offer:
    features = [description.features for description in descriptions]
    return Offer(sent, ids, descriptions if any(each.digest for each in descriptions) else None, features)


def _whole_arms(arms: Sequence[Arm]) -> dict[int, DescribedArm]:
    """Those that are more than an id, by place."""
    return {at: arm for at, arm in enumerate(arms) if not isinstance(arm, (str, int))}


def check_id_length(text: str, what: str, limits: Limits) -> None:
    if len(text) > limits.max_id_length:
        raise Invalid(f"{what} has {len(text)} characters; max_id_length is {limits.max_id_length}.", "limit_exceeded")
