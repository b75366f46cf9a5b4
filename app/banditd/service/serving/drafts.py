"""From requests for one bandit to their answers and log entries, with no I/O."""

import hashlib
import logging
from typing import NamedTuple
from weakref import WeakSet

import msgspec
import numpy as np

from banditd.engine.deciding.descriptions import Description
from banditd.engine.deciding.offer import Offer, check_id_length, make_offer
from banditd.engine.deciding.slate import ONE_SLOT, Layout, Slate, fill
from banditd.engine.model.model import Model
from banditd.features.flatten import Features, flatten
from banditd.records.config import PolicyChoice
from banditd.records.errors import BanditdError, Conflict, Invalid, quoted
from banditd.records.events import Decision, Rule, encode_event
from banditd.records.limits import Limits
from banditd.records.requests import DecideReply, DecideRequest
from banditd.service.serving.ids import new_ids, parse_id
from banditd.service.serving.layouts import layout_of
from banditd.service.serving.served import Served
from banditd.store.base import DecisionWrite

log = logging.getLogger(__name__)

_FINGERPRINT_LENGTH = 32
_failed_models: WeakSet[Model] = WeakSet()


class Draft(NamedTuple):
    """An answer that the store has yet to commit."""

    reply: DecideReply
    write: DecisionWrite
    descriptions: list[Description] | None

    def confirmed(self, earlier_receipt: bytes | None) -> DecideReply | BanditdError:
        if earlier_receipt is None:
            return self.reply
        if earlier_receipt[:_FINGERPRINT_LENGTH] == self.write.receipt[:_FINGERPRINT_LENGTH]:
            first: DecideReply = msgspec.json.decode(earlier_receipt[_FINGERPRINT_LENGTH:])
            return first
        return Conflict(
            f"Decision id {quoted(self.write.id)} is in use for a different request. Give each decision its own id.",
            "decision_id_in_use",
        )

    def unlogged(self) -> DecideReply:
        return {**self.reply, "logged": False}


def draft_decisions(
    served: Served, requests: list[DecideRequest], limits: Limits, now: int, rng: np.random.Generator
) -> list[Draft | BanditdError]:
    """A bad request fails alone."""
    drafts: dict[int, Draft | BanditdError] = {}
    rows, contexts, offers, layouts = [], [], [], []
    for row, request in enumerate(requests):
        try:
            context, offer = _checked(served, request, limits)
            layouts.append(layout_of(request, offer, served.config.rollout, limits, rng))
        except BanditdError as error:
            drafts[row] = error
        else:
            rows.append(row)
            contexts.append(context)
            offers.append(offer)
    slates = _fill(served, contexts, offers, layouts, rng) if rows else []
    ids = new_ids(served.name, now + served.rules.window_ms, len(rows))
    version, rule = served.model.version, served.config.rule
    for row, offer, layout, slate, new_id in zip(rows, offers, layouts, slates, ids, strict=True):
        drafts[row] = _draft(requests[row], offer, layout, slate, new_id, version, rule)
    return [drafts[row] for row in range(len(requests))]


def _checked(served: Served, request: DecideRequest, limits: Limits) -> tuple[Features, Offer]:
    if request.decision_id:
        check_id_length(request.decision_id, "The decision id", limits)
        # Only an id of the service's making may be rewarded without a key, and its form is the proof.
        if (parts := parse_id(request.decision_id)) and parts.bandit == served.name:
            raise Invalid("This decision id has the form of the service's own. Leave it out, or send another.")
    offer = served.listed if request.arms is None else make_offer(request.arms, limits, served.listed_features)
    if not offer.ids:
        raise Invalid(
            f'There are no arms to choose from. Send some in "arms", or leave that field out and list them '
            f"with PATCH /bandits/{served.name}.",
            "no_arms",
        )
    return flatten(request.context, limits), offer


def _fill(
    served: Served, contexts: list[Features], offers: list[Offer], layouts: list[Layout], rng: np.random.Generator
) -> list[Slate]:
    try:
        return fill(served.model, contexts, offers, layouts, served.config.min_exploration, rng)
    except Exception:
        if served.model not in _failed_models:
            _failed_models.add(served.model)
            message = "Model %d of %s failed. Whenever it does, its decisions are uniform."
            log.exception(message, served.model.version, served.name)
        # A page needs an arm, and a uniform one still has a true propensity.
        uniform = Model(served.config.model_copy(update={"policy": PolicyChoice(name="uniform")}), seed=0)
        return fill(uniform, contexts, offers, layouts, 0.0, rng)


def _draft(
    request: DecideRequest, offer: Offer, layout: Layout, slate: Slate, new_id: str, version: int, rule: Rule
) -> Draft:
    decision_id, (slots, probabilities, scores) = request.decision_id or new_id, slate
    reply: DecideReply = {
        "decision_id": decision_id,
        "arm": offer.sent[slots[0].arm],
        "propensity": slots[0].propensity,
        "model_version": version,
        "logged": True,
        "source": "baseline" if layout.by_baseline else "policy",
    }
    if request.slots:
        reply["slate"] = [{"arm": offer.sent[slot.arm], "propensity": slot.propensity} for slot in slots]
    if request.explain:
        reply["probabilities"] = dict(zip(offer.ids, probabilities, strict=True))
        reply["scores"] = {arm: score for arm, score in zip(offer.ids, scores, strict=True) if score is not None}
    digests = [description.digest for description in offer.descriptions] if offer.descriptions else None
    event = Decision(
        decision_id, request.context, offer.sent, probabilities, slots, version, digests, rule, request.deferred
    )
    if layout is not ONE_SLOT:
        event.slot_names = request.slot_names or []
        _, event.excluded, event.baseline, event.rollout, event.by_baseline, event.key_group = layout
    receipt = _fingerprint(request) + msgspec.json.encode(reply) if request.decision_id else b""
    return Draft(reply, DecisionWrite(decision_id, encode_event(event), receipt, len(slots) > 1), offer.descriptions)


def _fingerprint(request: DecideRequest) -> bytes:
    canonical = msgspec.json.encode(request.model_dump(exclude_defaults=True), order="sorted")
    return hashlib.sha256(canonical).hexdigest()[:_FINGERPRINT_LENGTH].encode()
