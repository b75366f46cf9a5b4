"""An arm's features, flattened for the model and digested for the store, which keeps each distinct body once."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from banditd.features.counting import has_more_features
from banditd.features.flatten import NO_FEATURES, Features, flatten
from banditd.records.errors import Invalid
from banditd.records.fields import Arm, DescribedArm
from banditd.records.limits import Limits
from banditd.records.requests import DecideRequest

_CACHED_ARMS, _LARGEST_CACHED_ARM = 16_384, 1024
_LARGE_BODY = 32 << 10
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw] | None).decode


class Description(NamedTuple):
    features: Features
    digest: str
    """How a decision refers to the body; empty for an arm with no features."""
    body: bytes


UNDESCRIBED = Description(NO_FEATURES, "", b"")


class _CachedArm(DescribedArm):
    description: Description


def describe(arm: DescribedArm, limits: Limits | None) -> Description:
    if type(arm) is _CachedArm:
        return arm.description
    return description_of(arm.features, limits)


def description_of(features: Any, limits: Limits | None) -> Description:
    if not features:
        return UNDESCRIBED
    flat, body = flatten(features, limits, "arm"), msgspec.json.encode(features)
    return Description(flat, hashlib.blake2b(body, digest_size=10).hexdigest(), body)


def size_of(arm: Arm) -> int:
    """The bytes of its own features, as JSON."""
    if isinstance(arm, (str, int)):
        return 0
    return len(arm.description.body if type(arm) is _CachedArm else msgspec.json.encode(arm.features))


class RequestReader:
    """A catalogue's arms come back request after request, so each one's text is parsed, checked and described once."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._cached_arm = limits, lru_cache(_CACHED_ARMS)(self._read_arm)

    def __call__(self, body: bytes) -> DecideRequest:
        if len(body) > _LARGE_BODY:
            self._refuse_oversized_context(body)
        if b'"features"' in body:
            # A request that fails here is read again below, which words the error.
            with suppress(ValueError, RecursionError, Invalid):
                members = _split_object(body)
                texts = _split_list(members.pop("arms", b"null"))
                arms = texts and [
                    self._cached_arm(bytes(text)) if len(text) <= _LARGEST_CACHED_ARM else msgspec.json.decode(text)
                    for text in texts
                ]
                fields = {name: msgspec.json.decode(text) for name, text in members.items()}
                return DecideRequest.model_validate(fields | {"arms": arms})
        return DecideRequest.from_json(body)

    def _refuse_oversized_context(self, body: bytes) -> None:
        with suppress(ValueError, RecursionError):  # The parser that follows words the error.
            context, most = bytes(_split_object(body).get("context", b"")), self._limits.max_features
            if has_more_features(context, most):
                raise Invalid(f"The context has more than {most} features; max_features is {most}.", "limit_exceeded")

    def _read_arm(self, text: bytes) -> Any:
        if type(fields := msgspec.json.decode(text)) is not dict:
            return fields
        arm = DescribedArm.model_validate(fields)
        return _CachedArm.model_construct(**dict(arm), description=describe(arm, self._limits))
