"""What `Bandit.decide` returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

from banditd.engine.books.showing import Showing
from banditd.engine.deciding.slate import Plan, Slate
from banditd.engine.model.outcome import Outcome
from banditd.records.events import MAX_SLOTS, candidates
from banditd.records.fields import ArmId


class Slot(NamedTuple):
    """The same pair as in the client's slate."""

    arm: ArmId
    propensity: float


@dataclass(frozen=True, eq=False)
class LocalDecision:
    arm: ArmId
    propensity: float
    _plan: Plan = field(repr=False)
    _slate: Slate = field(repr=False)
    _key: str = field(repr=False)
    _showing: Showing = field(repr=False)
    repeat: bool = False

    @property
    def slate(self) -> list[Slot]:
        return [Slot(self._plan.offer.sent[slot.arm], slot.propensity) for slot in self._slate.slots]

    @property
    def probabilities(self) -> dict[ArmId, float]:
        return dict(zip(self._plan.offer.sent, self._slate.probabilities, strict=False))

    @property
    def scores(self) -> dict[ArmId, float | None]:
        """Each arm's predicted reward."""
        return dict(zip(self._plan.offer.sent, self._slate.scores, strict=False))

    @property
    def because(self) -> dict[ArmId, list[str]]:
        """With history and `explain`: for each arm shown, the likes that speak for it most."""
        reasons = self._plan.offer.reasons or {}
        return {arm: reasons[str(arm)] for arm, _ in self.slate if str(arm) in reasons}


def outcome_of(decision: LocalDecision, slot: int) -> Outcome:
    """It is still to be given its reward."""
    (context, offer, layout), slots = decision._plan, decision._slate.slots
    layout = decision._slate.layout or layout
    filled, offered, arm = slots[slot], offer.ids, slots[slot].arm
    if slot or layout.excluded:
        left = candidates(len(offered), slots[:slot], layout.excluded)
        offered, arm = tuple(offered[at] for at in left), left.index(arm)
    features, key = offer.features_of(filled.arm), decision._showing.position * MAX_SLOTS + slot
    fields = context, offered, arm, features, filled.propensity, filled.trace, 0.0, slot
    return Outcome(*fields, key=key, is_shortlisted=offer.is_shortlist)
