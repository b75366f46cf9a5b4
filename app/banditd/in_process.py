"""`Bandit`: the service's engine without the service, for notebooks, simulators and batch jobs."""

import os
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.edits import apply_edit, check_rules
from banditd.engine.catalogue.offering import Setting, offer_for
from banditd.engine.deciding.offer import Offer, make_offer
from banditd.engine.deciding.shares import Shares
from banditd.engine.deciding.slate import Plan, Slate
from banditd.engine.deciding.stages import at_once, fill_under_rules, plan
from banditd.engine.deciding.sticky import may_repeat
from banditd.engine.model.file import config_in, read_model, write_model
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.engine.model.retraining import Retraining
from banditd.features.flatten import NO_FEATURES
from banditd.policies.registry import spelled_out
from banditd.records.arms import ArmEdit
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError, Invalid, quoted
from banditd.records.events import candidates
from banditd.records.fields import ArmId, DescribedArm
from banditd.records.limits import Limits
from banditd.records.objective import PLAIN_OBJECTIVE, with_names
from banditd.records.requests import DecideRequest, RewardRequest

_LIMITS = Limits()
_OF_OWN_ARMS = Limits(max_arms=_LIMITS.max_catalogue_arms)
_MODEL_FIELDS = (
    "arms",
    "policy",
    "min_exploration",
    "reward_range",
    "objective",
    "metrics",
    "sticky_seconds",
    "shortlist",
)
_REQUEST_FIELDS = ("context", "arms", "slots", "exclude", "unit", "where", "without")
# Keeps the decisions' draws apart from those of the model, which gets the same seed.
_DECISION_DRAWS = 2


@dataclass(frozen=True, eq=False)
class LocalDecision:
    arm: ArmId
    propensity: float
    _plan: Plan = field(repr=False)
    _slate: Slate = field(repr=False)
    _rewarded: set[int] = field(default_factory=set, repr=False)
    _made: float = field(default_factory=time.monotonic, repr=False)
    repeat: bool = False

    @property
    def slate(self) -> list[tuple[ArmId, float]]:
        """Each slot's arm and propensity."""
        return [(self._plan.offer.sent[slot.arm], slot.propensity) for slot in self._slate.slots]

    @property
    def probabilities(self) -> dict[ArmId, float]:
        return dict(zip(self._plan.offer.sent, self._slate.probabilities, strict=True))

    @property
    def scores(self) -> dict[ArmId, float | None]:
        """Each arm's predicted reward."""
        return dict(zip(self._plan.offer.sent, self._slate.scores, strict=True))


class Bandit:
    """It learns only what it is told, so reward every decision, with 0 where nothing happened.

    Bad input raises `ValueError`, and changes nothing. Threads must not share one.
    """

    def __init__(self, arms: Sequence[Any] = (), *, seed: int | None = None, **fields: Any) -> None:
        """`arms` and the other fields that concern the model are as in PUT /bandits/{name}."""
        self._catalogue, self._shares = Catalogue(), Shares()
        self._configure(BanditConfig(), {"arms": arms, **fields})
        self._latest: dict[str, dict[str | None, LocalDecision]] = {}  # By unit, then by the arm shown or None for any.
        seed = int(np.random.default_rng().integers(1 << 63)) if seed is None else seed
        self._model, self._rng = Model(self._config, seed), np.random.default_rng([seed, _DECISION_DRAWS])

    def _configure(self, present: BanditConfig, changes: dict[str, Any]) -> None:
        with _as_value_errors():
            _refuse_others(changes, _MODEL_FIELDS)
            config = present.patched(_as_json(changes))
            filled_in = {"policy": spelled_out(config.policy), "metrics": with_names(config.metrics, config.objective)}
            make_offer(config.arms, _OF_OWN_ARMS)
            self._take_arms(Catalogue.of(config.arms) if "arms" in changes else self._catalogue, config)
            self._config = config.model_copy(update=filled_in | {"arms": []})

    def _take_arms(self, catalogue: Catalogue, config: BanditConfig) -> None:
        if catalogue.budget_of:
            raise Invalid(f"Arm {quoted(next(iter(catalogue.budget_of)))} has a budget, which only a server counts.")
        check_rules(catalogue, config.policy.name)
        self._catalogue = catalogue

    def edit_arms(self, upsert: Sequence[Any] = (), remove: Sequence[ArmId] = ()) -> None:
        """As PATCH /bandits/{name}/arms does."""
        with _as_value_errors():
            edit = ArmEdit.from_fields(_as_json({"upsert": upsert, "remove": remove}))
            edited = apply_edit(self._catalogue, edit, self._config.policy.name, _LIMITS)
            self._take_arms(edited.catalogue, self._config)

    def retrain(self, **changes: Any) -> None:
        """Changes fields such as `objective` or `policy`, and trains a new model on the remembered outcomes."""
        self._configure(self._config, changes)
        retraining = Retraining(Model(self._config, int(self._rng.integers(1 << 63))))
        while not retraining.advance(self._model, None):
            pass
        self._model = retraining.model

    def decide(self, context: Any = None, arms: Sequence[Any] | None = None, **fields: Any) -> LocalDecision:
        """`context`, `arms`, `slots`, `exclude`, `unit`, `where` and `without` are as in /decide."""
        return self.decide_many([{"context": context, "arms": arms, **fields}])[0]

    def decide_many(self, requests: Iterable[Mapping[str, Any]]) -> list[LocalDecision]:
        """Far faster than one at a time. Each request holds the arguments of `decide`."""
        setting = Setting(self._config, self._catalogue, self._model, _LIMITS, time.time_ns() // 1_000_000)
        plans, read, offers = [], [], dict[int, tuple[object, Offer]]()  # Requests often share one list of arms.
        with _as_value_errors():
            for fields in requests:
                _refuse_others(fields, _REQUEST_FIELDS)
                arms, offer = fields.get("arms"), None
                if not (arms is None or isinstance(arms, Sized)):
                    raise Invalid("`arms` must be a list.")
                if not len(self._catalogue if arms is None else arms):
                    raise Invalid("There are no arms to choose from. Give `arms` to Bandit, or with the request.")
                if arms is not None and not (self._catalogue.restricts or fields.keys() & {"where", "without"}):
                    if id(arms) not in offers:
                        own = DecideRequest.from_fields({"arms": _as_json(arms)})
                        offers[id(arms)] = arms, offer_for(own, NO_FEATURES, setting, self._rng)
                    arms, offer = None, offers[id(arms)][1]
                read.append(DecideRequest.from_fields(_as_json({**fields, "arms": arms})))
                plans.append(plan(read[-1], setting, self._rng, offer))
        slates = at_once(fill_under_rules(setting, self._shares, plans, self._rng))
        made = [
            LocalDecision(planned.offer.sent[slate.slots[0].arm], slate.slots[0].propensity, planned, slate)
            for planned, slate in zip(plans, slates, strict=True)
        ]
        return [new if each.unit is None else self._for_unit(each, new) for each, new in zip(read, made, strict=True)]

    def _for_unit(self, request: DecideRequest, new: LocalDecision) -> LocalDecision:
        latest = self._latest.setdefault(str(request.unit), {})
        earlier = latest.get(None)
        is_recent = earlier is not None and new._made - earlier._made < self._config.sticky_seconds
        shown = [arm for arm, _ in earlier.slate] if earlier else []
        if earlier and is_recent and may_repeat(shown, False, new._plan, len(new.slate), request):
            new._slate.discard()
            return replace(earlier, repeat=True)
        latest |= dict.fromkeys([None, *(str(arm) for arm, _ in new.slate)], new)
        return new

    def reward(
        self,
        decision: LocalDecision | None = None,
        reward: float | None = None,
        *,
        slot: int | None = None,
        arm: ArmId | None = None,
        unit: str | int | None = None,
        metrics: Mapping[str, float] | None = None,
    ) -> str:
        """It is learned at once, so give all of an outcome's `metrics` together. Returns the status of /reward.

        A slate needs the `slot` that earned it, from 0, or the `arm`.
        """
        if (decision is None) == (unit is None) or (reward is None) == (metrics is None):
            raise ValueError("Give either a decision or a unit, and either a finite reward or metrics.")
        decision = decision or self._latest.get(str(unit), {}).get(None if arm is None else str(arm))
        if decision is None:
            return "unmatched"
        slot = _slot_of(decision, slot, arm)
        is_duplicate = slot in decision._rewarded
        self.reward_many([decision], [metrics or {} if reward is None else reward], slots=[slot])
        return "duplicate" if is_duplicate else "accepted"

    def reward_many(
        self,
        decisions: Sequence[LocalDecision],
        rewards: Sequence[float | Mapping[str, float]],
        *,
        slots: Sequence[int | None] | None = None,
    ) -> None:
        """Each reward is a number or its metrics. As in the service, a slot's first counts, and others are dropped."""
        slots = [None] * len(decisions) if slots is None else slots
        if not len(decisions) == len(rewards) == len(slots):
            raise ValueError(f"There are {len(decisions)} decisions, so `rewards` and `slots` need as many.")
        values = np.asarray([0.0 if isinstance(reward, Mapping) else reward for reward in rewards], np.float64)
        if values.ndim != 1:
            raise ValueError("Each reward must be one number, not a list or an array. Flatten a column with ravel().")
        if not np.isfinite(values).all():
            raise ValueError("A reward is missing, NaN or infinite. Give a finite number.")
        checked, outcomes = list(map(_slot_of, decisions, slots)), []
        with _as_value_errors():
            each_metrics = [_checked_metrics(reward) if isinstance(reward, Mapping) else None for reward in rewards]
            names = (name for metrics in each_metrics for name in metrics or ())
            self._config.metrics = with_names(self._config.metrics, names)
        for decision, slot, reward, metrics in zip(decisions, checked, values.tolist(), each_metrics, strict=True):
            if slot not in decision._rewarded:
                decision._rewarded.add(slot)
                outcomes.append(_outcome(decision, slot, reward)._replace(metrics=metrics))
        if any(each_metrics) or self._config.objective != PLAIN_OBJECTIVE:
            outcomes = [outcome.under(self._config.objective, None) for outcome in outcomes]
        if outcomes:
            self._model.learn(outcomes)
        if any(self._config.clips(outcome.reward) for outcome in outcomes):
            message = f"A reward was clipped to the reward_range {self._config.reward_range}. Give Bandit a wider one."
            warnings.warn(message, stacklevel=2)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that PUT /bandits/{name}/model takes."""
        config = self._config.patched({"arms": [item.arm for item in self._catalogue]})
        Path(path).write_bytes(write_model(self._model, config))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, seed: int | None = None) -> Self:
        """Reads a file that `save` wrote, or that GET /bandits/{name}/model gave."""
        data = Path(path).read_bytes()
        with _as_value_errors():
            fields = config_in(data)
            for arm in fields.get("arms", ()):
                if isinstance(arm, dict):
                    arm.pop("budget", None)  # A server's file may have them.
            bandit = cls(seed=seed, **fields)
            bandit._model = read_model(data, bandit._config)
        return bandit


def _checked_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    try:
        numbers = {name: float(value) for name, value in metrics.items()}
    except TypeError:
        raise Invalid("Each metric must be one number. Leave out a metric that did not come.") from None
    return RewardRequest.from_fields({"unit": 0, "metrics": numbers}).values


def _slot_of(decision: LocalDecision, slot: int | None, arm: ArmId | None = None) -> int:
    if not isinstance(decision, LocalDecision):
        raise ValueError("Give the decision that `decide` returned, not its arm or an id.")
    if arm is not None:
        if str(arm) not in (shown := [str(each) for each, _ in decision.slate]):
            raise ValueError(f"This decision did not show the arm {quoted(arm)}.")
        return shown.index(str(arm))
    if not isinstance(slot, (int, np.integer, type(None))):
        raise ValueError(f"A slot is a number from 0, not {quoted(slot)}.")
    count = len(decision._slate.slots)
    if slot is None and count > 1:
        raise ValueError("This decision filled several slots. Give the slot that earned the reward.")
    if not 0 <= (slot or 0) < count:
        raise ValueError(f"This decision has no slot {slot}: it filled {count}, numbered from 0.")
    return int(slot or 0)


def _outcome(decision: LocalDecision, slot: int, reward: float) -> Outcome:
    (context, offer, layout), slots = decision._plan, decision._slate.slots
    filled, offered, arm = slots[slot], offer.ids, slots[slot].arm
    if slot or layout.excluded:
        left = candidates(len(offered), slots[:slot], layout.excluded)
        offered, arm = tuple(offered[at] for at in left), left.index(arm)
    return Outcome(context, offered, arm, offer.features[filled.arm], filled.propensity, filled.trace, reward, slot)


def _refuse_others(fields: Iterable[str], known: tuple[str, ...]) -> None:
    for name in fields:
        if name not in known:
            raise Invalid(f"Unknown field {quoted(name)}. In process, the fields are {', '.join(known)}.")


def _as_json(value: object) -> Any:
    """Notebooks hand out numpy's numbers and arrays, and tuples, where JSON has plain numbers and lists.

    NaN, which is how a data frame says that a value is missing, becomes null.
    """
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_plain))


def _plain(value: Any) -> object:
    if isinstance(value, DescribedArm):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise Invalid(f"A value of type {type(value).__name__} cannot be used. Turn it into a number or a string.")


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except BanditdError as error:
        raise ValueError(str(error)) from None
