"""From a reward, an activation or a void to its entries in the log."""

from banditd.engine.catalogue.budgets import Budgets
from banditd.records import events
from banditd.records.errors import Invalid, quoted
from banditd.records.events import Activation, Decision, Reward, encode_event
from banditd.records.objective import PLAIN
from banditd.records.requests import ActivateRequest, FeedbackRequest, RewardRequest
from banditd.store.base import FeedbackWrite


def names_slots(feedback: FeedbackRequest) -> bool:
    """Whether its entry can only be written with the decision at hand."""
    if isinstance(feedback, RewardRequest):
        return feedback.slot is not None or feedback.arm is not None
    return isinstance(feedback, ActivateRequest) and feedback.slots is not None


def writes_for(
    feedback: FeedbackRequest, decision: Decision | None, *, clipped: bool, overdue: bool, position: int = 0
) -> list[FeedbackWrite]:
    """With no decision, the slots named cannot be checked. The store finds one only if it was logged just now."""
    if isinstance(feedback, RewardRequest):
        slot, values = _rewarded_slot(feedback, decision) if decision else 0, feedback.values
        part = str(slot) if decision and len(decision.slots) > 1 and names_slots(feedback) else ""
        decision_id = decision.id if decision else feedback.decision_id
        return [
            FeedbackWrite(
                decision_id,
                feedback.reward_id,
                encode_event(Reward(value, feedback.reward_id, slot, metric)),
                clipped,
                overdue,
                events.REWARD,
                part,
                "" if metric == PLAIN else metric,
                bool(at),
                position,
            )
            for at, (metric, value) in enumerate(values.items())
        ]
    if isinstance(feedback, ActivateRequest):
        slots = None if feedback.slots is None else _seen_slots(feedback.slots, decision)
        # An entry for each slot, so that a caller with no key cannot fill the log with every subset of them.
        parts = [[slot] for slot in slots] if slots else [slots]
        return [activation(feedback.decision_id, part) for part in parts]
    return [FeedbackWrite(feedback.decision_id, "", b"", kind=events.VOID, part="void")]


def with_spends(
    writes: list[FeedbackWrite], reward: RewardRequest, decision: Decision, budgets: Budgets, now: int
) -> list[FeedbackWrite]:
    arm = str(decision.arms[decision.slots[_rewarded_slot(reward, decision)].arm])
    pairs = zip(writes, reward.values.items(), strict=True)
    return [write._replace(spend=budgets.spend(arm, metric, value, now)) for write, (metric, value) in pairs]


def activation(decision_id: str, slots: list[int] | None = None) -> FeedbackWrite:
    return FeedbackWrite(decision_id, "", encode_event(Activation(slots)), kind=events.ACTIVATION, part=f"seen {slots}")


def _seen_slots(named: list[int], decision: Decision | None) -> list[int]:
    if decision is None:
        return [slot for slot in range(events.MAX_SLOTS) if slot in named]
    return sorted({_slot(slot, decision) for slot in named})


def _rewarded_slot(request: RewardRequest, decision: Decision) -> int:
    slot = None if request.slot is None else _slot(request.slot, decision)
    if request.arm is None:
        return slot or 0
    shown = [str(decision.arms[filled.arm]) for filled in decision.slots]
    if str(request.arm) not in shown:
        raise Invalid(f"This decision did not show the arm {quoted(request.arm)}.", "unknown_slot")
    if slot not in (None, found := shown.index(str(request.arm))):
        raise Invalid(f"The arm {quoted(request.arm)} was in slot {found}, not in {quoted(request.slot)}.")
    return found


def _slot(named: int | str, decision: Decision) -> int:
    count = len(decision.slots)
    known = decision.slot_names[:count] if isinstance(named, str) else range(count)
    for slot, name in enumerate(known):
        if name == named:
            return slot
    raise Invalid(f"This decision has no slot {quoted(named)}: it filled {count}, numbered from 0.", "unknown_slot")
