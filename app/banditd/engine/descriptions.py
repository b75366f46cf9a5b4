"""An arm's features, which come back request after request: they are read once and stored once."""

import hashlib
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from banditd.features.flatten import NO_FEATURES, Features, flatten
from banditd.records.errors import Invalid
from banditd.records.events import encode_event
from banditd.records.limits import Limits

_LARGEST_CACHED = 1024


class Description(NamedTuple):
    features: Features
    digest: str
    """How a decision refers to the body; empty for an arm with no features."""
    body: bytes


UNDESCRIBED = Description(NO_FEATURES, "", b"")


def describe(raw: Any, limits: Limits | None) -> Description:
    if not raw:
        return UNDESCRIBED
    try:
        body = encode_event(raw)
    except RecursionError:
        raise Invalid("An arm's features nest deeper than max_nesting.", "limit_exceeded") from None
    # JSON writes NaN as null, and the length of a body bounds its features and depth. So most need no check.
    if b"null" in body or (limits and _may_exceed(body, limits)):
        flatten(raw, limits, "arm")
    return described(body)


def _may_exceed(body: bytes, limits: Limits) -> bool:
    return len(body) > limits.max_features or body.count(b"{") + body.count(b"[") > limits.max_nesting


def described(body: bytes) -> Description:
    return _read_cached(body) if len(body) <= _LARGEST_CACHED else _read(body)


def _read(body: bytes) -> Description:
    return Description(flatten(msgspec.json.decode(body)), hashlib.blake2b(body, digest_size=10).hexdigest(), body)


_read_cached = lru_cache(20_000)(_read)
