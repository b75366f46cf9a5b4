"""Runs the stages of a decision on one bandit's requests, and words their answers. It does no I/O."""

import hashlib
import logging
from typing import NamedTuple
from weakref import WeakSet

import msgspec
import numpy as np

from banditd.engine.catalogue.offering import Setting
from banditd.engine.deciding.offer import check_id_length
from banditd.engine.deciding.slate import Plan, Slate
from banditd.engine.deciding.stages import Steps, at_once, fill_under_rules, plan, record
from banditd.engine.deciding.sticky import may_repeat
from banditd.engine.model.model import Model
from banditd.records.arms import IMPRESSIONS
from banditd.records.config import PolicyChoice
from banditd.records.errors import BanditdError, Conflict, Invalid, quoted
from banditd.records.events import Decision, encode_event
from banditd.records.limits import Limits
from banditd.records.requests import DecideReply, DecideRequest
from banditd.service.serving import sticky
from banditd.service.serving.ids import new_ids, parse_id
from banditd.service.serving.served import Served
from banditd.service.units import digest_of
from banditd.store.base import DecisionWrite

log = logging.getLogger(__name__)

_FINGERPRINT_LENGTH = 32
_failed_models: WeakSet[Model] = WeakSet()


class Draft(NamedTuple):
    """An answer that the store has yet to commit."""

    reply: DecideReply
    write: DecisionWrite
    planned: Plan
    slate: Slate
    model_failed: bool
    """So the arm was drawn uniformly."""
    request: DecideRequest

    def confirmed(self, earlier_receipt: bytes | None, bandit: str) -> "DecideReply | BanditdError | Draft":
        """Gives a draft to commit again if the unit has a sticky decision that no longer fits."""
        if earlier_receipt is None:
            return self.reply
        if sticky.is_sticky(earlier_receipt):
            return self._repeat(earlier_receipt, bandit)
        if earlier_receipt[:_FINGERPRINT_LENGTH] == self.write.receipt[:_FINGERPRINT_LENGTH]:
            first: DecideReply = msgspec.json.decode(earlier_receipt[_FINGERPRINT_LENGTH:])
            return first
        return Conflict(
            f"Decision id {quoted(self.write.id)} is in use for a different request. Give each decision its own id.",
            "decision_id_in_use",
        )

    def _repeat(self, receipt: bytes, bandit: str) -> "DecideReply | Draft":
        earlier = sticky.repeated(receipt, bandit)
        arms, slots = [slot["arm"] for slot in earlier["slate"]], len(self.reply.get("slate") or [self.reply])
        if not may_repeat(arms, earlier["source"] == "baseline", self.planned, slots, self.request):
            return self._replace(write=self.write._replace(replaces=receipt))
        if "slate" not in self.reply:
            del earlier["slate"]
        return earlier

    def shows_deferred(self, receipt: bytes, now: int) -> bool:
        """Whether repeating this receipt's decision shows one that was made only in case it would be shown."""
        return not self.request.deferred and sticky.is_sticky(receipt) and sticky.can_be_activated(receipt, now)

    def unlogged(self) -> DecideReply:
        return {**self.reply, "logged": False}


def draft_decisions(
    served: Served, requests: list[DecideRequest], limits: Limits, now: int, rng: np.random.Generator
) -> list[Draft | BanditdError]:
    return at_once(draft_in_steps(served, requests, limits, now, rng))


def draft_in_steps(
    served: Served, requests: list[DecideRequest], limits: Limits, now: int, rng: np.random.Generator
) -> Steps[list[Draft | BanditdError]]:
    """A bad request fails alone. The first step makes the plans, and any thread may take it."""
    setting = Setting(served.config, served.catalogue, served.model, limits, now, served.withholds_budgets)
    drafts: dict[int, Draft | BanditdError] = {}
    plans: dict[int, Plan] = {}
    units: dict[int, str] = {}
    for row, request in enumerate(requests):
        try:
            _check_own_id(request.decision_id, served.name, limits)
            if request.unit is not None:
                units[row] = digest_of(request.unit, limits)
            plans[row] = _plan_or_fall_back(served, request, setting, rng)
        except BanditdError as error:
            drafts[row] = error
    yield
    slates, model_failed = yield from _fill_or_fall_back(served, setting, list(plans.values()), rng)
    ids = new_ids(served.name, now + served.rules.window_ms, len(plans))
    version, rule = served.model.version, served.rule
    for (row, planned), slate, new_id in zip(plans.items(), slates, ids, strict=True):
        event = record(requests[row].decision_id or new_id, requests[row], planned, slate, version, rule)
        drafts[row] = _draft(served, requests[row], planned, slate, event, units.get(row, ""), model_failed, now)
    return [drafts[row] for row in range(len(requests))]


def _check_own_id(decision_id: str | None, bandit: str, limits: Limits) -> None:
    if decision_id:
        check_id_length(decision_id, "The decision id", limits)
        # Only an id of the service's making may be rewarded without a key, and its form is the proof.
        if (parts := parse_id(decision_id)) and parts.bandit == bandit:
            raise Invalid("This decision id has the form of the service's own. Leave it out, or send another.")


def _plan_or_fall_back(served: Served, request: DecideRequest, setting: Setting, rng: np.random.Generator) -> Plan:
    try:
        return plan(request, setting, rng)
    except BanditdError:
        raise
    except Exception:
        return plan(request, _without_model(served, setting), rng)


def _fill_or_fall_back(
    served: Served, setting: Setting, plans: list[Plan], rng: np.random.Generator
) -> Steps[tuple[list[Slate], bool]]:
    """Also says whether the model failed."""
    try:
        return (yield from fill_under_rules(setting, served.shares, plans, rng)), False
    except Exception:
        return (yield from fill_under_rules(_without_model(served, setting), served.shares, plans, rng)), True


def _without_model(served: Served, setting: Setting) -> Setting:
    """A page needs an arm, and a uniform one still has a true propensity."""
    if served.model not in _failed_models:
        _failed_models.add(served.model)
        message = "Model %d of %s failed. Whenever it does, its decisions are uniform."
        log.exception(message, served.model.version, served.name)
    uniform = served.config.model_copy(update={"policy": PolicyChoice(name="uniform")})
    return setting._replace(model=Model(uniform, seed=0))


def _draft(
    served: Served,
    request: DecideRequest,
    planned: Plan,
    slate: Slate,
    event: Decision,
    unit: str,
    model_failed: bool,
    now: int,
) -> Draft:
    (slots, probabilities, scores, _), offer, stuck = slate, planned.offer, b""
    reply: DecideReply = {
        "decision_id": event.id,
        "arm": offer.sent[slots[0].arm],
        "propensity": slots[0].propensity,
        "model_version": event.model_version,
        "logged": True,
        "source": "baseline" if event.by_baseline else "policy",
    }
    if request.slots:
        reply["slate"] = [{"arm": offer.sent[slot.arm], "propensity": slot.propensity} for slot in slots]
    if request.explain:
        reply["probabilities"] = dict(zip(offer.ids, probabilities, strict=True))
        reply["scores"] = {arm: score for arm, score in zip(offer.ids, scores, strict=True) if score is not None}
    if unit:
        reply["repeat"] = False
        deferred_until = now + served.rules.window_ms if request.deferred else 0
        stuck = sticky.receipt_of(reply, served.name, deferred_until) if served.rules.sticky_ms else b""
    receipt = _fingerprint(request) + msgspec.json.encode(reply) if request.decision_id else b""
    write = DecisionWrite(event.id, encode_event(event), receipt, len(slots) > 1, unit, stuck)
    if budgets := served.catalogue.budgets:
        spends = (budgets.spend(offer.ids[slot.arm], IMPRESSIONS, 1, now) for slot in slots)
        write = write._replace(spends=tuple(filter(None, spends)))
    return Draft(reply, write, planned, slate, model_failed, request)


def _fingerprint(request: DecideRequest) -> bytes:
    canonical = msgspec.json.encode(request.model_dump(exclude_defaults=True), order="sorted")
    return hashlib.sha256(canonical).hexdigest()[:_FINGERPRINT_LENGTH].encode()
