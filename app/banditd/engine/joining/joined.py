"""Turns settled slots into outcomes. The join keeps only positions, so their decisions are read from the log."""

import logging
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import msgspec

from banditd.engine.model.model import Outcome
from banditd.features.flatten import NO_FEATURES, flatten
from banditd.records import events
from banditd.records.events import Decision, Entry

log = logging.getLogger(__name__)


class Archive(Protocol):
    """Where the engine looks up what it knows only by position or digest."""

    def entries(self, positions: list[int]) -> dict[int, Entry]: ...

    def arm_features(self, digests: list[str]) -> dict[str, bytes]: ...


class Joined(NamedTuple):
    time: int
    """Of the decision."""
    decision: Decision
    slot: int
    reward: float
    """Before any clipping."""

    @property
    def digest(self) -> str:
        """Of the played arm's features."""
        digests = self.decision.arm_features
        return digests[self.decision.slots[self.slot].arm] if digests else ""


def look_up(ready: Sequence[tuple[int, int, float]], archive: Archive) -> list[Joined]:
    """From each one's position, slot and reward. One whose decision cannot be read is left out."""
    entries, joined = archive.entries(list({position for position, _, _ in ready})), []
    for position, slot, reward in ready:
        try:
            decision = events.decode_decision(entries[position].body)
            filled, arms = decision.slots[slot], len(decision.arms)
            if not (0 <= filled.arm < arms and 0 < filled.propensity <= 1):
                raise ValueError
            if decision.arm_features and len(decision.arm_features) != arms:
                raise ValueError
        except (ValueError, LookupError) as error:
            log.error("Passed over the unreadable decision at position %d (%s).", position, type(error).__name__)
        else:
            joined.append(Joined(entries[position].time, decision, slot, reward))
    return joined


def outcomes_of(joined: Sequence[Joined], archive: Archive) -> list[Outcome]:
    digests = list({each.digest for each in joined} - {""})
    bodies = archive.arm_features(digests) if digests else {}
    arm_features = {digest: flatten(msgspec.json.decode(body)) for digest, body in bodies.items()}
    outcomes = []
    for each in joined:
        _, decision, slot, reward = each
        filled, offered = decision.slots[slot], tuple(map(str, decision.arms))
        arm = filled.arm
        if slot or decision.excluded:
            candidates = decision.candidates(slot)
            offered, arm = tuple(offered[at] for at in candidates), candidates.index(arm)
        features = arm_features.get(each.digest, NO_FEATURES)
        context = flatten(decision.context)
        outcomes.append(Outcome(context, offered, arm, features, filled.propensity, filled.trace, reward, slot))
    return outcomes


def imported_outcomes(positions: list[int], archive: Archive) -> list[Outcome]:
    entries, outcomes = archive.entries(positions), []
    for position in positions:
        try:
            row = events.decode_imported(entries[position].body)
        except (ValueError, LookupError):
            log.error("Passed over the unreadable imported row at position %d.", position)
            continue
        # With no propensity, a policy that weighs outcomes by it weighs them all alike.
        context, features, propensity = flatten(row.context), flatten(row.arm_features), row.propensity or 1.0
        outcomes.append(Outcome(context, tuple(row.arms), row.arm, features, propensity, [], row.reward, row.slot))
    return outcomes
