"""An arm's features, which come back request after request: they are read once and stored once."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

import msgspec

from banditd.features.flatten import NO_FEATURES, Features, flatten
from banditd.records.errors import Invalid
from banditd.records.fields import DescribedArm
from banditd.records.limits import Limits

_LARGEST_CACHED = 1024


class Description(NamedTuple):
    features: Features
    digest: str
    """How a decision refers to the body; empty for an arm with no features."""
    body: bytes


UNDESCRIBED = Description(NO_FEATURES, "", b"")


def describe(arm: DescribedArm, limits: Limits | None) -> Description:
    if not (raw := arm.features):
        return UNDESCRIBED
    try:
        body = arm.encoded_features
    except RecursionError:
        raise Invalid("An arm's features nest deeper than max_nesting.", "limit_exceeded") from None
    if len(body) > _LARGEST_CACHED:
        return _read(body, flatten(raw, limits, "arm"))
    description, may_hide_nan, brackets = _read_cached(body)
    # The length of a body bounds its features, and its brackets its depth. So most need no check.
    if may_hide_nan or (limits and (len(body) > limits.max_features or brackets > limits.max_nesting)):
        flatten(raw, limits, "arm")
    return description


def described(body: bytes) -> Description:
    return _read_cached(body)[0] if len(body) <= _LARGEST_CACHED else _read(body, flatten(msgspec.json.decode(body)))


def _read(body: bytes, features: Features) -> Description:
    return Description(features, hashlib.blake2b(body, digest_size=10).hexdigest(), body)


@lru_cache(20_000)
def _read_cached(body: bytes) -> tuple[Description, bool, int]:
    """With whether it has a null, which is how JSON writes NaN, and its count of opening brackets."""
    return _read(body, flatten(msgspec.json.decode(body))), b"null" in body, body.count(b"{") + body.count(b"[")
