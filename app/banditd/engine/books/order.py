"""A request for a decision, and its plan."""

from dataclasses import dataclass

import numpy as np

from banditd.engine.books import ids
from banditd.engine.catalogue.offering import Group, Setting
from banditd.engine.catalogue.variety import check_groups
from banditd.engine.deciding.offer import Offer, check_id_length
from banditd.engine.deciding.slate import Plan, Slate
from banditd.engine.deciding.stages import plan
from banditd.engine.history.interest import Past
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError, Invalid
from banditd.records.limits import Limits
from banditd.records.requests import DecideRequest


@dataclass(slots=True)
class Order:
    """One request, on its way from its body to its answer."""

    request: DecideRequest
    context: bytes = b"null"
    """As the log keeps it."""
    key: str = ""
    """Of the showing under its own id."""
    unit: str = ""
    """The digest."""
    room: dict[Group, int] | None = None
    """What its unit's caps still allow. None where there are none, or its record has not been read."""
    past: Past | None = None
    """Its unit's history. None where the bandit keeps none, or its record has not been read."""
    setting: Setting | None = None
    """What it was planned under."""
    planned: Plan | None = None
    refusal: BanditdError | None = None
    """Why it has no plan."""
    unpaced: Plan | None = None
    """Its plan with the resting arms, which a unit may keep. Only where pacing may have left no arm, or no baseline."""
    slate: Slate | None = None
    model_version: int = 0
    """Of the model that drew the slate."""
    is_shown: bool = False
    """Its latest answer was that slate, and not an earlier one."""

    def identify(self, limits: Limits) -> None:
        request = self.request
        if own_id := request.decision_id:
            check_id_length(own_id, "The decision id", limits)
            self.key = ids.showing_key(own_id, request.bandit)
            # Only an id of the service's making may be rewarded without a key, and its form is the proof.
            if ids.sheet_of(self.key):
                raise Invalid("This decision id has the form of the service's own. Leave it out, or send another.")
        if request.unit is not None:
            self.unit = ids.digest_of(request.unit, limits)

    def awaits_unit(self, config: BanditConfig) -> bool:
        """Its offer depends on its unit's record, so it is planned only once that has been read."""
        return bool(self.unit and ((config.caps and self.room is None) or (config.history and self.past is None)))

    def plan(self, setting: Setting, rng: np.random.Generator, offer: Offer | None = None) -> None:
        self.setting = setting
        try:
            self.planned = self._planned(setting, rng, offer)
        except BanditdError as error:
            self.refusal = error
        may_stick = self.unit and setting.config.sticky_seconds and setting.catalogue.budgets
        if may_stick and (self.planned is None or self.planned.layout.forced):
            try:
                self.unpaced = self._planned(setting._replace(ignores_pace=True), rng, None)
            except BanditdError:
                self.unpaced = None

    def _planned(self, setting: Setting, rng: np.random.Generator, offer: Offer | None) -> Plan:
        if self.request.max_per and self.request.arms is None:
            check_groups(self.request.max_per, setting.catalogue)
        return plan(self.request, setting, rng, offer, self.room, self.past)

    def unplan(self) -> None:
        self.discard_draw()
        self.setting = self.planned = self.refusal = self.unpaced = None

    def discard_draw(self) -> None:
        if self.slate:
            self.slate.discard()
            self.slate = None
