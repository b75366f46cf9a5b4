"""One decision as the log has it: what was offered, what was shown, and all that became of it."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec

from banditd.engine.books import ids
from banditd.engine.books.books import Books
from banditd.engine.joining.join import Join, Settled, deadline_of
from banditd.records import events
from banditd.records.errors import NotFound, quoted
from banditd.records.events import Decision, Entry
from banditd.records.fields import ArmId, Key, Record
from banditd.records.objective import PLAIN, PLAIN_OBJECTIVE, Metrics, value_of
from banditd.records.requests import Placed
from banditd.service.admin.bandits import config_of
from banditd.service.bookkeeping import in_books
from banditd.service.learning.log_reader import LogReader
from banditd.store.base import BanditState
from banditd.store.protocols import Store

_PAGE = 2048
_KINDS = {events.REWARD: "reward", events.ACTIVATION: "activation", events.VOID: "void"}


class FeedbackView(Record):
    """One reward, activation or void that a decision accepted."""

    time: datetime
    """When it came."""
    kind: str
    """`reward`, `activation` or `void`."""
    slots: list[int] | None = None
    """The slots that it was for. Null stands for all."""
    metric: str | None = None
    """The name of a reward's metric."""
    value: float | None = None
    """A reward's value."""
    reward_id: str | None = None
    """The id that a reward was sent with."""


class OutcomeView(Record):
    """What the feedback for one slot comes to."""

    slot: int
    """The slot's number, from 0."""
    reward: float | None
    """Its reward under the objective at the time. It is null where the slot teaches nothing."""
    metrics: dict[str, float]
    """Each metric's combined value."""
    is_final: bool
    """Whether it has settled. If not, this is what the slot would be worth if its window closed now."""


class DecisionView(Record):
    decision_id: str
    """The decision's id."""
    bandit: str
    """The bandit that made it."""
    time: datetime
    """When it was made."""
    closes: datetime
    """When its window closes."""
    state: Literal["pending", "seen", "voided", "expired"]
    """A deferred decision is `pending` until it is seen, and `expired` if its window closes first."""
    context: Any
    """The context, as it was sent."""
    unit: Key | None
    """Whom it was for."""
    arms: list[ArmId]
    """The arms that were on offer."""
    probabilities: dict[str, float] | None
    """Each arm's chance for the first slot. It is null for a repeat."""
    slate: list[Placed]
    """What was drawn for each slot."""
    source: Literal["policy", "baseline"]
    """Which side of the rollout chose."""
    rollout: float
    """The bandit's rollout at the time."""
    forced: bool
    """Whether a rule kept the baseline off the offer."""
    repeat: bool
    """Whether it is a later showing of a sticky arm."""
    model_version: int
    """Which model served."""
    feedback: list[FeedbackView]
    """The rewards, activations and voids that were accepted."""
    outcomes: list[OutcomeView]
    """What they come to, for each slot."""


def look_up_decision(store: Store, state: BanditState, decision_id: str) -> DecisionView:
    if (entry := _entry_of(store, state, decision_id)) is None:
        raise NotFound(
            f"Decision {quoted(decision_id)} is not in the log of {state.name}. It was never logged, it is past "
            "retention_seconds, or the bandit has been reset since.",
            "unknown_decision",
        )
    decision, deadline = events.decode_decision(entry.body), deadline_of(entry)
    join, objective = Join(takes_additions=True), decision.objective or PLAIN_OBJECTIVE
    join.take(entry)
    feedback, outcomes = [], dict[int, OutcomeView]()
    is_seen = not decision.deferred
    for later in _entries_after(store, state, entry.position):
        if later.time > deadline:
            break
        if later.kind == events.CONFIGURED:
            config = config_of(state._replace(config=later.body))
            objective = config.objective
            join.await_metrics(config.rule.awaited)
        elif later.kind in _KINDS and later.link == entry.position:
            feedback.append(_feedback_view(later, state))
            for settled in join.take(later):
                is_seen |= settled.seen
                if settled.is_addition and settled.slot in outcomes:
                    outcomes[settled.slot].metrics |= settled.metrics or {}
                else:
                    outcomes[settled.slot] = _outcome_view(settled, objective, is_final=True)
    for settled in join.so_far(entry.position):
        is_seen |= settled.seen
        outcomes[settled.slot] = _outcome_view(settled, objective, is_final=deadline < state.now)
    is_voided = any(each.kind == "void" for each in feedback)
    return DecisionView(
        decision_id=decision.id,
        bandit=state.name,
        time=state.clock.as_datetime(entry.time),
        closes=state.clock.as_datetime(deadline),
        state="voided" if is_voided else "seen" if is_seen else "expired" if deadline < state.now else "pending",
        context=msgspec.json.decode(decision.context),
        unit=decision.unit,
        arms=decision.arms,
        probabilities=dict(zip(map(str, decision.arms), decision.probabilities, strict=False)) or None,
        slate=_slate_of(decision),
        source="baseline" if decision.by_baseline else "policy",
        rollout=decision.rollout,
        forced=decision.forced,
        repeat=decision.repeat,
        model_version=decision.model_version,
        feedback=feedback,
        outcomes=[outcomes[slot] for slot in sorted(outcomes)],
    )


def _slate_of(decision: Decision) -> list[Placed]:
    return [{"arm": decision.arms[slot.arm], "propensity": slot.propensity} for slot in decision.slots]


def _entry_of(store: Store, state: BanditState, decision_id: str) -> Entry | None:
    """An open decision's record says where it is. For any other, the log is searched, from its newest entry back."""

    def position_in(books: Books) -> int:
        showing = books.showing(ids.showing_key(decision_id, state.name))
        showing = books.showing(showing.alias_of) if showing and showing.alias_of else showing
        return showing.position if showing else 0

    if position := in_books(store, state, position_in):
        return store.log.fetch(state.name, [position])[0]
    first, last = max(state.first, state.generation), state.position
    if parts := ids.parse_id(decision_id):  # It was logged by its deadline, but for a slow commit.
        span = range(first, last + 1)
        last = first + bisect_left(span, parts.deadline + 2000, key=LogReader(store, state.name).time_of)
    beginning = b'{"id":' + msgspec.json.encode(decision_id) + b","
    for stop in range(last, first - 1, -_PAGE):
        found = None
        for entry in _entries_after(store, state._replace(position=stop), max(stop - _PAGE, first - 1)):
            if entry.kind == events.DECISION and entry.body.startswith(beginning):
                found = entry
        if found:
            return found
    return None


def _entries_after(store: Store, state: BanditState, position: int) -> Iterator[Entry]:
    while position < state.position and (entries := store.log.read(state.name, position, _PAGE)):
        yield from (entry for entry in entries if entry.position <= state.position)
        position = entries[-1].position


def _feedback_view(entry: Entry, state: BanditState) -> FeedbackView:
    view = FeedbackView(time=state.clock.as_datetime(entry.time), kind=_KINDS[entry.kind])
    if entry.kind == events.REWARD:
        reward = events.decode_reward(entry.body)
        view.slots, view.metric, view.value, view.reward_id = [reward.slot], reward.metric, reward.value, reward.id
    elif entry.kind == events.ACTIVATION:
        view.slots = events.decode_activation(entry.body).slots
    return view


def _outcome_view(settled: Settled, objective: Metrics, *, is_final: bool) -> OutcomeView:
    if settled.reward is None:
        return OutcomeView(slot=settled.slot, reward=None, metrics={}, is_final=is_final)
    metrics = {PLAIN: settled.reward} if settled.metrics is None else settled.metrics
    reward = value_of(metrics, objective, None if settled.metrics is None else settled.reward)
    return OutcomeView(slot=settled.slot, reward=reward, metrics=metrics, is_final=is_final)
