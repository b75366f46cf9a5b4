"""From requests for one bandit to their answers and log entries, with no I/O."""

import hashlib
import logging
from typing import NamedTuple

import msgspec
import numpy as np

from banditd.engine.descriptions import Description
from banditd.engine.model import Model
from banditd.engine.offer import Choice, Offer, check_id_length, make_offer
from banditd.features.flatten import Features, flatten
from banditd.records.config import PolicyChoice
from banditd.records.errors import BanditdError, Conflict, Invalid, quoted
from banditd.records.events import Decision, Slot, encode_event
from banditd.records.limits import Limits
from banditd.records.requests import DecideReply, DecideRequest
from banditd.service.ids import new_ids, parse_id
from banditd.service.served import Served
from banditd.store.base import DecisionWrite

log = logging.getLogger(__name__)

_FINGERPRINT_LENGTH = 32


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
    rows, contexts, offers = [], [], []
    for row, request in enumerate(requests):
        try:
            context, offer = _checked(served, request, limits)
        except BanditdError as error:
            drafts[row] = error
        else:
            rows.append(row)
            contexts.append(context)
            offers.append(offer)
    choices = _choose(served, contexts, offers, rng) if rows else []
    ids = new_ids(served.name, now + served.rules.window_ms, len(rows))
    for row, offer, choice, new_id in zip(rows, offers, choices, ids, strict=True):
        drafts[row] = _draft(requests[row], offer, choice, new_id, served.model.version)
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


def _choose(served: Served, contexts: list[Features], offers: list[Offer], rng: np.random.Generator) -> list[Choice]:
    try:
        return served.model.decide(contexts, offers, served.config.min_exploration, rng)
    except Exception:
        # A page needs an arm, and a uniform one still has a true propensity.
        log.exception("The policy of %s failed, so these decisions are uniform.", served.name)
        uniform = Model(served.config.model_copy(update={"policy": PolicyChoice(name="uniform")}), seed=0)
        return uniform.decide(contexts, offers, 0.0, rng)


def _draft(request: DecideRequest, offer: Offer, choice: Choice, new_id: str, version: int) -> Draft:
    decision_id, propensity = request.decision_id or new_id, choice.probabilities[choice.arm]
    reply: DecideReply = {
        "decision_id": decision_id,
        "arm": offer.sent[choice.arm],
        "propensity": propensity,
        "model_version": version,
        "logged": True,
    }
    if request.explain:
        reply["probabilities"] = dict(zip(offer.ids, choice.probabilities, strict=True))
        reply["scores"] = dict(zip(offer.ids, choice.scores, strict=True))
    digests = [description.digest for description in offer.descriptions] if offer.descriptions else None
    slots = [Slot(choice.arm, propensity, choice.trace)]
    event = Decision(decision_id, request.context, offer.sent, choice.probabilities, slots, version, digests)
    receipt = _fingerprint(request) + msgspec.json.encode(reply) if request.decision_id else b""
    return Draft(reply, DecisionWrite(decision_id, encode_event(event), receipt), offer.descriptions)


def _fingerprint(request: DecideRequest) -> bytes:
    canonical = msgspec.json.encode(request.model_dump(exclude_defaults=True), order="sorted")
    return hashlib.sha256(canonical).hexdigest()[:_FINGERPRINT_LENGTH].encode()
