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
    id: str | int
    features: dict[str, Any] | list[Any] | None = None
    value: float | None = None
    cost: float | None = None
    features_id: str | None = None
    """In a shortlist. An arm that has this and no features has those of an earlier row's arm with the same one."""
    history: dict[str, float] | None = None
    """What the unit's history said of it then."""

    @property
    def signals(self) -> list[float]:
        return [self.history.get(name, 0.0) for name in SIGNALS] if self.history else []


class LoggedOutcome(msgspec.Struct, omit_defaults=True, kw_only=True):
    """One slot of one decision. A log from elsewhere may lack every field that has a default."""

    format: int
    id: str | None = None
    """The decision's. The slots of a slate share it."""
    time: datetime | None = None
    context: dict[str, Any] | list[Any] | None = None
    arms: list[str | int | LoggedArm]
    """Those that could have filled this slot, given the slots before it."""
    arm: str | int
    propensity: float | None = None
    """Given the slots before this one."""
    reward: float
    """Before any clipping. With `metrics`, it is their weighted sum under the bandit's objective."""
    slot: int = 0
    model_version: int | None = None
    probabilities: list[float] | None = None
    """Of each of `arms`."""
    source: Literal["policy", "baseline"] | None = None
    baseline: str | int | None = None
    origin: str | None = None
    """Tells which bandit, and which generation of it, made the decision."""
    unit: str | int | None = None
    metrics: dict[str, float] | None = None
    """Those that came. Without them, `reward` is the one metric."""
    cursor: str | None = None
    """Send it as `after` for the outcomes that settled later."""
    rollout: float | None = None
    """The bandit's, when it decided. Here and in the next two, None means that the log does not say."""
    forced: bool | None = None
    """The request could not have had its baseline, so it is on neither side of the rollout, whatever its `source`."""
    repeat: bool | None = None
    """A sticky arm, shown again in a later window. Its propensity is that of the first draw, in another context."""
    campaign: str | None = None
    """Its arm's, at the time."""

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
