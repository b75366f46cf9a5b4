"""What a model decides on and learns from."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from banditd.features.flatten import NO_FEATURES, Features, flatten
from banditd.records.errors import Invalid, quoted
from banditd.records.fields import Arm, ArmId, DescribedArm, arm_id
from banditd.records.limits import Limits


class Offer(NamedTuple):
    """The arms of one request."""

    sent: list[ArmId]
    ids: tuple[str, ...]
    """As text: 7 and "7" are one arm."""
    raw_features: list[Any] | None
    """None where no arm has any."""
    features: list[Features]


class Choice(NamedTuple):
    arm: int
    """An index into the offer."""
    probabilities: list[float]
    scores: list[float]
    trace: list[float]


class Outcome(NamedTuple):
    context: Features
    offered: tuple[str, ...]
    arm: int
    arm_features: Features
    propensity: float
    trace: list[float]
    reward: float


def make_offer(arms: Sequence[Arm], limits: Limits | None = None, listed: dict[str, Any] | None = None) -> Offer:
    """`listed` holds the features that arms without their own inherit, by id."""
    if limits and len(arms) > limits.max_arms:
        raise Invalid(f"There are {len(arms)} arms; max_arms is {limits.max_arms}.", "limit_exceeded")
    sent = [arm_id(arm) for arm in arms]
    ids = tuple(map(str, sent))
    if len(set(ids)) < len(ids):
        repeated = quoted(Counter(ids).most_common(1)[0][0])
        raise Invalid(f'Arm {repeated} is offered twice. List it once; 7 and "7" are one arm.', "duplicate_arm")
    if "" in ids:
        raise Invalid("An arm id is empty. Give each arm a name or a number.")
    if limits and ids:
        check_id_length(max(ids, key=len), "An arm id", limits)
    raw = [arm.features if type(arm) is DescribedArm else None for arm in arms]
    if listed:
        raw = [listed.get(name) if own is None else own for name, own in zip(ids, raw, strict=True)]
    if not any(raw):
        return Offer(sent, ids, None, [NO_FEATURES] * len(ids))
    return Offer(sent, ids, raw, [flatten(features, limits, "arm") for features in raw])


def check_id_length(text: str, what: str, limits: Limits) -> None:
    if len(text) > limits.max_id_length:
        raise Invalid(f"{what} has {len(text)} characters; max_id_length is {limits.max_id_length}.", "limit_exceeded")
