"""A decision joined with its reward: what export writes, and what evaluation and import read."""

from collections import OrderedDict
from datetime import datetime
from typing import Any, Literal

import msgspec

from banditd.records.events import SIGNALS
from banditd.records.objective import PLAIN, value_of

FORMAT = 1
_REFERRED_ARMS = 100_000


class LoggedArm(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """An arm of an exported row that has more than an id."""

    id: str | int
    """The arm's id."""
    features: dict[str, Any] | list[Any] | None = None
    """Its features at the time."""
    value: float | None = None
    """Its value at the time."""
    cost: float | None = None
    """Its cost at the time."""
    features_id: str | None = None
    """Set in a shortlist. An arm that has this and no `features` has those of an earlier row's arm with the same
    `features_id`."""
    history: dict[str, float] | None = None
    """With `history`: what the unit's past said of the arm, as `prior`, `affinity`, `popularity`, `likeness`, `seen`
    and `liked`."""

    @property
    def signals(self) -> list[float]:
        return [self.history.get(name, 0.0) for name in SIGNALS] if self.history else []


class LoggedOutcome(msgspec.Struct, omit_defaults=True, kw_only=True):
    """One slot of one decision, with its reward. A row that you write yourself needs only the required fields."""

    format: int
    """Always 1. A row in a newer format is refused."""
    id: str | None = None
    """The decision's id. The slots of a slate share it."""
    time: datetime | None = None
    """When the decision was made."""
    context: dict[str, Any] | list[Any] | None = None
    """The context, as it was sent."""
    arms: list[str | int | LoggedArm]
    """The arms that could have filled this slot, given the slots before it."""
    arm: str | int
    """The arm that was shown."""
    propensity: float | None = None
    """The arm's chance, given the slots before it. Evaluation needs it."""
    reward: float
    """What it earned, before any clipping. With `metrics`, it is their weighted sum under the objective at the time
    that the row settled. An import weighs them by its own bandit's objective."""
    slot: int = 0
    """The place in the slate, from 0. JSON lines leave out a slot of 0."""
    model_version: int | None = None
    """Which model served."""
    probabilities: list[float] | None = None
    """For the first slot: the chance of each of `arms`."""
    source: Literal["policy", "baseline"] | None = None
    """Which side of the rollout chose."""
    baseline: str | int | None = None
    """The request's baseline arm."""
    origin: str | None = None
    """A code for the bandit that made the decision. A reset changes it."""
    unit: str | int | None = None
    """Whom the decision was for."""
    metrics: dict[str, float] | None = None
    """The metrics that came. Without them, `reward` is the one metric."""
    cursor: str | None = None
    """The row's place in the log. Send it as `after` for the outcomes that settled later."""
    rollout: float | None = None
    """The bandit's rollout at the time. Logs of earlier releases lack this, `forced` and `repeat`."""
    forced: bool | None = None
    """True if a rule kept the baseline off the offer. Leave such rows out when you compare the two sides."""
    repeat: bool | None = None
    """True for a later showing of a sticky arm. Its `arms` are those shown. Its `propensity` is the first draw's, so do
    not weight by it."""
    campaign: str | None = None
    """The arm's campaign at the time."""

    @property
    def drawn_propensity(self) -> float | None:
        """The propensity, if this row may be weighted by it."""
        return None if self.repeat else self.propensity

    def reward_under(self, objective: dict[str, float], silence: float | None = None) -> float:
        return value_of({PLAIN: self.reward} if self.metrics is None else self.metrics, objective, silence)


class FeatureReferences:
    """A shortlist's arms recur, so a file spells out their features once, and always those of the arm shown."""

    def __init__(self) -> None:
        self._recent: OrderedDict[str, Any] = OrderedDict()

    def shortened(self, outcome: LoggedOutcome) -> LoggedOutcome:
        arms = list(outcome.arms)
        for at, arm in enumerate(arms):
            if isinstance(arm, LoggedArm) and arm.features_id and arm.features:
                if arm.features_id in self._recent and arm.id != outcome.arm:
                    arms[at] = msgspec.structs.replace(arm, features=None)
                self._note(arm.features_id, None, _REFERRED_ARMS)
        return msgspec.structs.replace(outcome, arms=arms) if self._recent else outcome

    def resolved(self, outcome: LoggedOutcome) -> LoggedOutcome:
        """Changes it in place. Where the row that spelled them out has been cut, an arm has no features."""
        for arm in outcome.arms:
            if isinstance(arm, LoggedArm) and arm.features_id:
                arm.features = arm.features or self._recent.get(arm.features_id)
                self._note(arm.features_id, arm.features, 2 * _REFERRED_ARMS)
        return outcome

    def _note(self, reference: str, features: Any, most: int) -> None:
        self._recent[reference] = features
        self._recent.move_to_end(reference)
        if len(self._recent) > most:
            self._recent.popitem(last=False)
