"""The class that users call. It runs the service's own rules, over books in memory."""

import os
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from banditd.engine.books import feedback, history, ids, people
from banditd.engine.books.decisions import OverBudget, Undrawn, answer, needs_draw, note_unit
from banditd.engine.books.order import Order
from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.edits import apply_edit, check_rules, edit_campaigns
from banditd.engine.catalogue.offering import Setting, offer_for
from banditd.engine.deciding.offer import Offer, check_id_length, make_offer
from banditd.engine.deciding.shares import Shares
from banditd.engine.deciding.stages import at_once, fill_under_rules
from banditd.engine.history.kinds import kinds_of
from banditd.engine.model.file import config_in, counts_in, history_in, read_model, write_model
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.engine.model.retraining import Retraining
from banditd.features.flatten import NO_FEATURES, flatten
from banditd.in_process.books import MemoryBooks
from banditd.in_process.decision import LocalDecision
from banditd.in_process.history import History
from banditd.in_process.inputs import as_json, as_value_errors, checked_metrics, refuse_others, required_slot, slot_of
from banditd.in_process.outcomes import Outcomes
from banditd.policies.registry import spelled_out
from banditd.records.arms import ArmEdit, CampaignEdit
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError, Invalid
from banditd.records.events import MAX_SLOTS
from banditd.records.fields import ArmId
from banditd.records.limits import Limits
from banditd.records.objective import PLAIN, Metrics, with_names
from banditd.records.report import Experiment
from banditd.records.requests import DecideRequest, EventRequest, RewardRequest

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
    "timezone",
    "caps",
    "campaigns",
    "history",
    "goal",
    "min_effect",
)
_REQUEST_FIELDS = (
    "context",
    "arms",
    "slots",
    "exclude",
    "unit",
    "where",
    "without",
    "max_per",
    "similar_to",
    "explain",
)
_EVENT_FIELDS = ("unit", "arm", "reward", "metrics", "time", "event_id", "context")
# Keeps the decisions' draws apart from those of the model, which gets the same seed.
_DECISION_DRAWS = 2


class Bandit:
    """It learns only what it is told, so reward every decision, with 0 where nothing happened.

    Bad input raises `ValueError`, and changes nothing. Threads must not share one.
    """

    def __init__(self, arms: Sequence[Any] = (), *, seed: int | None = None, **fields: Any) -> None:
        """`arms` and the other fields that concern the model are as in PUT /bandits/{name}."""
        self._catalogue, self._shares = Catalogue(), Shares()
        self._books, self._outcomes = MemoryBooks(first_position=1), Outcomes()
        self._history = History()
        self._configure(BanditConfig(), {"arms": arms, **fields})
        seed = int(np.random.default_rng().integers(1 << 63)) if seed is None else seed
        self._model, self._rng = Model(self._config, seed), np.random.default_rng([seed, _DECISION_DRAWS])

    def _configure(self, present: BanditConfig, changes: dict[str, Any]) -> None:
        with as_value_errors():
            refuse_others(changes, _MODEL_FIELDS)
            config = present.patched(as_json(changes))
            filled_in = {"policy": spelled_out(config.policy), "metrics": with_names(config.metrics, config.objective)}
            make_offer(config.arms, _OF_OWN_ARMS)
            self._take_arms(Catalogue.of(config.arms) if "arms" in changes else self._catalogue, config)
            self._config = config.model_copy(update=filled_in | {"arms": []})

    def _take_arms(self, catalogue: Catalogue, config: BanditConfig) -> None:
        catalogue = catalogue.under(config.campaigns, config.timezone)
        check_rules(catalogue, config.policy.name)
        catalogue.budgets.take_over(self._catalogue.budgets)
        catalogue.budgets.update(self._books.counts.values())
        self._catalogue = catalogue

    def edit_arms(self, upsert: Sequence[Any] = (), remove: Sequence[ArmId] = ()) -> None:
        """As PATCH /bandits/{name}/arms does."""
        with as_value_errors():
            edit = ArmEdit.from_fields(as_json({"upsert": upsert, "remove": remove}))
            edited = apply_edit(self._catalogue, edit, self._config.policy.name, _LIMITS)
            self._take_arms(edited.catalogue, self._config)
        self._correct_spend(edited.spent, is_campaign=False)

    def edit_campaigns(self, upsert: Sequence[Any] = (), remove: Sequence[ArmId] = ()) -> None:
        """As PATCH /bandits/{name}/campaigns does."""
        with as_value_errors():
            edit = CampaignEdit.from_fields(as_json({"upsert": upsert, "remove": remove}))
            campaigns, _, spent = edit_campaigns(self._config.campaigns, edit, _LIMITS)
        self._configure(self._config, {"campaigns": [each.model_dump() for each in campaigns]})
        self._correct_spend(spent, is_campaign=True)

    def _correct_spend(self, spent: dict[str, float], *, is_campaign: bool) -> None:
        with self._books.opened(self._config, self._catalogue, now := _now()):
            self._books.transaction.increments += self._catalogue.budgets.corrections(
                spent, now, is_campaign=is_campaign
            )

    def retrain(self, **changes: Any) -> None:
        """Changes fields such as `objective` or `policy`, and trains a new model on the remembered outcomes."""
        before = self._config
        self._configure(before, changes)
        self._outcomes.close(self._model, before, waits=False)
        retraining = Retraining(Model(self._config, int(self._rng.integers(1 << 63))))
        while not retraining.advance(self._model, None):
            pass
        self._model = retraining.model

    def decide(self, context: Any = None, arms: Sequence[Any] | None = None, **fields: Any) -> LocalDecision:
        """As in /decide: `slots`, `exclude`, `unit`, `where`, `without`, `max_per`, `similar_to` and `explain`."""
        return self.decide_many([{"context": context, "arms": arms, **fields}])[0]

    def decide_many(self, requests: Iterable[Mapping[str, Any]]) -> list[LocalDecision]:
        """Far faster than one at a time. Each request holds the arguments of `decide`."""
        self._note_learned(self._outcomes.close(self._model, self._config))
        with as_value_errors():
            waiting = dict(enumerate(self._orders(requests)))
            made: dict[int, LocalDecision] = {}
            may_run_out = len(waiting) > 1 and (self._catalogue.budgets or self._config.caps)
            earlier = self._books.position
            units = self._books.copies({order.unit for order in waiting.values()} if may_run_out else ())
            try:
                while waiting:
                    waiting = self._answer(waiting, made)
            except BanditdError:  # The arms ran out midway, and the caller gets none of the decisions.
                with self._books.opened(self._config, self._catalogue, _now()):
                    self._books.restore(units)
                    for decision in made.values():
                        if decision._showing.position > earlier:
                            feedback.void(self._books, decision._key, decision._showing)
                raise
        return [made[row] for row in range(len(made))]

    def _orders(self, requests: Iterable[Mapping[str, Any]]) -> list[Order]:
        setting = self._setting()
        orders, offers = [], dict[int, tuple[object, Offer]]()  # Requests often share one list of arms.
        for fields in requests:
            refuse_others(fields, _REQUEST_FIELDS)
            arms, offer = fields.get("arms"), None
            if not (arms is None or isinstance(arms, Sized)):
                raise Invalid("`arms` must be a list.")
            if not len(self._catalogue if arms is None else arms):
                raise Invalid("There are no arms to choose from. Give `arms` to Bandit, or with the request.")
            is_narrowed = (
                self._catalogue.restricts
                or self._config.caps
                or fields.keys() & {"where", "without", "max_per", "similar_to"}
            )
            if arms is not None and not is_narrowed:
                if id(arms) not in offers:
                    own = DecideRequest.from_fields({"arms": as_json(arms)})
                    offers[id(arms)] = arms, offer_for(own, NO_FEATURES, setting, self._rng)
                arms, offer = None, offers[id(arms)][1]
            request = DecideRequest.from_fields(as_json({**fields, "arms": arms}))
            orders.append(order := Order(request, unit="" if request.unit is None else _digest(request.unit)))
            if self._config.reads_units:
                with self._books.opened(self._config, self._catalogue, setting.now):
                    note_unit(self._books, order)
            order.plan(setting, self._rng, offer)
            if order.refusal and not order.unpaced:
                raise order.refusal
        return orders

    def _setting(self) -> Setting:
        recommender = self._history.recommender()
        return Setting(self._config, self._catalogue, self._model, _LIMITS, _now(), offers={}, recommender=recommender)

    def _answer(self, orders: dict[int, Order], made: dict[int, LocalDecision]) -> dict[int, Order]:
        """Returns those that were offered an arm that has since run out, planned again."""
        books, left = self._books, {}
        slots = sum(min(order.request.slots or 1, MAX_SLOTS) for order in orders.values())
        with books.opened(self._config, self._catalogue, _now(), slots):
            self._draw([order for order in orders.values() if needs_draw(books, order)])
            for row, order in orders.items():
                try:
                    made[row] = self._decision(order)
                except OverBudget:
                    left[row] = order
        setting = self._setting()
        for order in left.values():
            order.unplan()
            order.plan(setting, self._rng)
        return left

    def _draw(self, orders: list[Order]) -> None:
        plans = [order.planned for order in orders if order.planned]
        slates = at_once(fill_under_rules(self._setting(), self._shares, plans, self._rng)) if plans else []
        for order, slate in zip(orders, slates, strict=True):
            order.slate = slate

    def _decision(self, order: Order) -> LocalDecision:
        try:
            reply = answer(self._books, order)
        except Undrawn:
            if not order.setting:
                order.plan(self._setting(), self._rng)
            self._draw([order] if needs_draw(self._books, order) else [])
            reply = answer(self._books, order)
        if order.is_shown:
            self._outcomes.decided(self._books.latest._showing.position)
            return self._books.latest
        order.discard_draw()
        return replace(self._books.decisions[ids.showing_key(reply["decision_id"], "")], repeat=True)

    def reward(
        self,
        decision: LocalDecision | None = None,
        reward: float | None = None,
        *,
        slot: int | None = None,
        arm: ArmId | None = None,
        unit: str | int | None = None,
        metrics: Mapping[str, float] | None = None,
        after: str | None = None,
        reward_id: str | None = None,
    ) -> str:
        """Returns the status of /reward. A slate needs the `slot` that earned it, from 0, or the `arm`.

        A metric that belongs to no slot, such as an unsubscribe, needs neither.
        """
        if (decision is None) == (unit is None) or (reward is None) == (metrics is None):
            raise ValueError("Give either a decision or a unit, and either a finite reward or metrics.")
        if after is not None and unit is None:
            raise ValueError("`after` chooses among a unit's decisions, so give it with `unit`.")
        (values,) = self._checked([metrics or {} if reward is None else reward])
        if decision is not None:
            earned = feedback.Earned(values, reward_id, slot_of(decision, slot, arm), arm)
            return self._credit([(decision, earned)])
        with as_value_errors():
            fields = {"unit": 0, "reward": 0, "reward_id": reward_id, "slot": slot, "arm": arm, "after": after}
            sent = RewardRequest.from_fields(as_json(fields))
        earned = feedback.Earned(values, sent.reward_id, sent.slot if arm is None else None, sent.arm, sent.after)
        return self._credit([(_digest(str(unit)), earned)])

    def reward_many(
        self,
        decisions: Sequence[LocalDecision],
        rewards: Sequence[float | Mapping[str, float]],
        *,
        slots: Sequence[int | None] | None = None,
    ) -> None:
        """Each reward is a number or its metrics. As in the service, a slot's first of each metric counts."""
        slots = [None] * len(decisions) if slots is None else slots
        if not len(decisions) == len(rewards) == len(slots):
            raise ValueError(f"There are {len(decisions)} decisions, so `rewards` and `slots` need as many.")
        each_values, each_slot = self._checked(rewards), list(map(required_slot, decisions, slots))
        with as_value_errors():
            with_names(self._config.metrics, (name for values in each_values for name in values))
        earned = [feedback.Earned(values, None, slot) for values, slot in zip(each_values, each_slot, strict=True)]
        self._credit(list(zip(decisions, earned, strict=True)))

    def _checked(self, rewards: Sequence[float | Mapping[str, float]]) -> list[Metrics]:
        values = np.asarray([0.0 if isinstance(reward, Mapping) else reward for reward in rewards], np.float64)
        if values.ndim != 1:
            raise ValueError("Each reward must be one number, not a list or an array. Flatten a column with ravel().")
        if not np.isfinite(values).all():
            raise ValueError("A reward is missing, NaN or infinite. Give a finite number.")
        with as_value_errors():
            pairs = zip(rewards, values.tolist(), strict=True)
            return [checked_metrics(given) if isinstance(given, Mapping) else {PLAIN: value} for given, value in pairs]

    def _credit(self, rewards: list[tuple[LocalDecision | str, feedback.Earned]]) -> str:
        """Each is for a decision, or for a unit's digest. Returns the status of the last."""
        books, accepted, status = self._books, [], ""
        with as_value_errors(), books.opened(self._config, self._catalogue, _now()):
            for target, earned in rewards:
                if isinstance(target, str):
                    status = feedback.reward_unit(books, target, earned)["status"]
                else:
                    status = feedback.reward(books, target._key, target._showing, earned)["status"]
                for showing, event in books.rewards:
                    decision = books.decision_at(showing.position) if isinstance(target, str) else target
                    metrics = sum(slots >> event.slot & 1 for slots in (showing.rewarded or {}).values())
                    accepted.append(
                        (decision, event, metrics == sum(each.slot == event.slot for _, each in books.rewards))
                    )
                books.rewards.clear()
        self._config.metrics = books.metrics
        self._take_likes()
        self._note_learned(self._outcomes.take(accepted, self._model, self._config), depth=4)
        return status

    def record(self, unit: str | int, arm: ArmId, reward: float | None = None, **fields: Any) -> str:
        """An event, with `metrics`, `time`, `event_id` and `context` as in /events. Returns its status."""
        return self.record_many([{"unit": unit, "arm": arm, "reward": reward, **fields}])[0]

    def record_many(self, events: Iterable[Mapping[str, Any]]) -> list[str]:
        """Each event holds the arguments of `record`."""
        by_unit: dict[str, list[tuple[int, EventRequest, tuple[int, ...]]]] = {}
        statuses: list[str] = []
        with as_value_errors():
            for row, fields in enumerate(events):
                refuse_others(fields, _EVENT_FIELDS)
                if isinstance(reward := fields.get("reward"), float) and not np.isfinite(reward):
                    raise Invalid("A reward is NaN or infinite. Give a finite number.")
                event = EventRequest.from_fields(as_json(dict(fields)))
                check_id_length(str(event.arm), "The arm id", _LIMITS)
                kinds = kinds_of(flatten(event.context, _LIMITS))
                by_unit.setdefault(_digest(event.unit), []).append((row, event, kinds))
                statuses.append("")
            for digest, own in by_unit.items():
                with self._books.opened(self._config, self._catalogue, _now()):
                    for row, event, kinds in own:
                        statuses[row] = history.take_event(self._books, digest, event, kinds)["status"]
                self._take_likes()
        return statuses

    def _take_likes(self) -> None:
        for _, liked in self._books.liked:
            if self._history.tastes.add(liked):
                self._model.trust_signals_anew()

    def _note_learned(self, learned: list[Outcome], depth: int = 3) -> None:
        if learned and self._config.history:
            self._history.tastes.observe(learned)
        if any(self._config.clips(outcome.reward) for outcome in learned):
            message = f"A reward was clipped to the reward_range {self._config.reward_range}. Give Bandit a wider one."
            warnings.warn(message, stacklevel=depth)

    def merge(self, unit: str | int, from_unit: str | int) -> None:
        """As POST /units/{unit}/merge does."""
        if str(unit) == str(from_unit):
            raise ValueError("A unit cannot be merged with itself. `from_unit` is the id that it had before.")
        with self._books.opened(self._config, self._catalogue, _now()):
            people.merge(self._books, _digest(unit), _digest(from_unit))

    def spent(self, *, campaigns: bool = False) -> dict[ArmId, float]:
        """Of each arm that has a budget, or of each campaign: in the present day or month, unless it is a total."""
        catalogue = self._catalogue
        spent = catalogue.budgets.spent_by_owner(_now(), campaigns=campaigns)
        if campaigns:
            return {catalogue.campaigns[id].id: amount for id, amount in spent.items()}
        return {catalogue.items[catalogue.rows[arm]].sent: amount for arm, amount in spent.items()}

    def experiment(self) -> Experiment | None:
        """How the search for a winner stands under `goal="decide"`, as in GET /bandits/{name}. None before a reward."""
        return self._model.contests.latest()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that PUT /bandits/{name}/model takes."""
        self._outcomes.close(self._model, self._config, waits=False)
        config = self._config.patched({"arms": [item.arm for item in self._catalogue]})
        saved = None
        if config.history:
            units = np.frombuffer(self._books.histories(), np.uint8)
            saved = {"tastes": self._history.tastes.state(full=True), "units": units}
        Path(path).write_bytes(write_model(self._model, config, list(self._books.counts.values()), saved))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, seed: int | None = None) -> Self:
        """Reads a file that `save` wrote, or that GET /bandits/{name}/model gave."""
        data = Path(path).read_bytes()
        with as_value_errors():
            fields, counts = config_in(data), counts_in(data)
            for arm in (*fields.get("arms", ()), *fields.get("campaigns", ())):
                if isinstance(arm, dict) and counts is None:
                    arm.pop("budget", None)  # A server's file does not say what has been spent of them.
            bandit = cls(seed=seed, **fields)
            bandit._model = read_model(data, bandit._config)
        bandit._books = MemoryBooks(int(bandit._model.memory.key.items.max(initial=0)) // MAX_SLOTS + 1)
        bandit._books.counts = {count.counter: count for count in counts or ()}
        bandit._catalogue.budgets.update(counts or ())
        if bandit._config.history and (saved := history_in(data)):
            bandit._history = History(saved["tastes"])
            bandit._books.take_histories(saved["units"].tobytes())
        return bandit


def _digest(unit: str | int) -> str:
    return f"u{unit}"


def _now() -> int:
    return time.time_ns() // 1_000_000
