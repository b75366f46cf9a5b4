"""A rank call as a request to /decide, and the decision as its answer."""

import math
from typing import Any

from banditd.api.personalizer.bodies import Event, MultiSlotRank, Rank
from banditd.records.namespaces import merged
from banditd.records.requests import DecideReply, DecideRequest


def single_request(bandit: str, rank: Rank) -> DecideRequest:
    excluded = set(rank.excluded_actions)
    return _request(
        bandit,
        rank,
        context=merged(rank.context_features),
        exclude=[rank.excluded_actions],
        baseline=next((action.id for action in rank.actions if action.id not in excluded), None),
        explain=True,
    )


def single_answer(decision: DecideReply) -> dict[str, Any]:
    """The chosen action leads, the others follow by predicted reward, and the excluded come last."""
    chosen, chances, scores = decision["arm"], decision["probabilities"], decision["scores"]
    # An excluded action has no score.
    order = sorted(chances, key=lambda action: (action != chosen, -scores.get(action, -math.inf), -chances[action]))
    return {
        "ranking": [{"id": action, "probability": chances[action]} for action in order],
        "eventId": decision["decision_id"],
        "rewardActionId": chosen,
    }


def multi_slot_request(bandit: str, rank: MultiSlotRank) -> DecideRequest:
    of_slots = [{"slots": {slot.id: slot.features}} for slot in rank.slots if slot.features]
    return _request(
        bandit,
        rank,
        context=merged([*(rank.context_features or ()), *of_slots]),
        slots=len(rank.slots),
        slot_names=[slot.id for slot in rank.slots],
        exclude=_exclusions(rank),
        baseline=[slot.baseline_action for slot in rank.slots],
    )


def multi_slot_answer(rank: MultiSlotRank, decision: DecideReply) -> dict[str, Any]:
    filled = zip(rank.slots, decision["slate"], strict=True)
    return {
        "slots": [{"id": slot.id, "rewardActionId": placed["arm"]} for slot, placed in filled],
        "eventId": decision["decision_id"],
    }


def _exclusions(rank: MultiSlotRank) -> list[list[str]]:
    """Every slot must be filled, so one whose actions could all go to earlier slots has its baseline kept for it."""
    actions = {action.id for action in rank.actions}
    allowed = [actions.difference(slot.excluded_actions) for slot in rank.slots]
    # From the last, since keeping an action for one slot narrows those before it.
    for at, slot in reversed(list(enumerate(rank.slots))):
        rivals = [earlier for earlier in range(at) if not allowed[earlier].isdisjoint(allowed[at])]
        if len(rivals) >= len(allowed[at]):
            for rival in rivals:
                allowed[rival].discard(slot.baseline_action)
    return [sorted(actions - each) for each in allowed]


def _request(bandit: str, event: Event, **fields: Any) -> DecideRequest:
    arms = [{"id": action.id, "features": merged(action.features) or None} for action in event.actions]
    common = {"bandit": bandit, "arms": arms, "decision_id": event.event_id or None, "deferred": event.defer_activation}
    return DecideRequest.from_fields(common | fields)
