"""A JSON context as a flat list of named values."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from banditd.records.errors import Invalid, quoted
from banditd.records.limits import Limits

Key = tuple[str | int | None, ...]
"""The path to a value, then its kind: a category's text, None for a number, or a place in a long vector."""

# A longer list of numbers is an image or an embedding: its elements share one scale and are not binned.
LONGEST_SHORT_VECTOR = 64
# Far inside float32, so that differences between values stay finite too.
_LARGEST = 1e30
_NUMBER_OR_ABSENT = {int, float, type(None)}


class Features(NamedTuple):
    keys: list[Key]
    values: list[float]


NO_FEATURES = Features([], [])


def flatten(context: Any, limits: Limits | None = None, what: str = "context") -> Features:
    """Without `limits`, any size passes: a logged context was checked when it arrived."""
    if not context:
        return NO_FEATURES
    features = tuple.__new__(Features, ([], []))  # `Features(...)` is Python code, and takes twice as long.
    try:
        add = _add_object if type(context) is dict else _add_list
        zeros = add(features, (), context, limits.max_nesting if limits else math.inf)
    except _NotFinite as error:
        place = quoted(".".join(map(str, (what, *error.args))))
        raise Invalid(f"{place} is NaN or infinite. Send a finite number, or null if it is missing.") from None
    except _TooDeep:
        assert limits
        raise Invalid(f"The {what} nests deeper than max_nesting, {limits.max_nesting}.", "limit_exceeded") from None
    if limits and (count := len(features.keys) + zeros) > limits.max_features:
        raise Invalid(f"The {what} has {count} features; max_features is {limits.max_features}.", "limit_exceeded")
    return features


def nested(path: Iterable[str | int | None]) -> Key:
    """A name with dots as the path of nested objects: `device.os` is `os` within `device`."""
    return tuple(step for part in path for step in (part.split(".") if isinstance(part, str) else (part,)))


class _NotFinite(Exception):
    pass


class _TooDeep(Exception):
    pass


def _add_object(features: Features, path: Key, members: dict[Any, Any], levels: float) -> int:
    """Returns how many zeros of long vectors were left out, as does `_add_list`."""
    if levels < 1:
        raise _TooDeep
    keys, values = features
    zeros = 0
    for name, value in members.items():
        kind = type(value)
        if kind is str:
            keys.append((*path, name, value) if path else (name, value))
            values.append(1.0)
        elif kind is float or kind is int:
            keys.append((*path, name, None) if path else (name, None))
            values.append(value if -_LARGEST < value < _LARGEST else _bounded(value, (*path, name)))
        elif kind is bool:
            keys.append((*path, name, "true" if value else "false"))
            values.append(1.0)
        elif kind is dict:
            zeros += _add_object(features, (*path, name), value, levels - 1)
        elif kind is list:
            zeros += _add_list(features, (*path, name), value, levels - 1)
        elif value is not None:
            raise Invalid(f"Feature {quoted(name)} is a {kind.__name__}, which JSON has no form for.")
    return zeros


def _add_list(features: Features, path: Key, items: list[Any], levels: float) -> int:
    if levels < 1:
        raise _TooDeep
    kinds = set(map(type, items))
    if str in kinds and kinds <= {str, type(None)}:
        members = dict.fromkeys(item for item in items if item is not None)
        features.keys.extend([(*path, member) for member in members])
        features.values.extend([1.0] * len(members))
        return 0
    if len(items) > LONGEST_SHORT_VECTOR and kinds <= _NUMBER_OR_ABSENT:
        places = [place for place, item in enumerate(items) if item]
        features.keys.extend([(*path, place) for place in places])
        features.values.extend(
            [items[at] if -_LARGEST < items[at] < _LARGEST else _bounded(items[at], (*path, at)) for at in places]
        )
        return len(items) - len(places)
    return _add_object(features, path, dict(enumerate(items)), levels)


def _bounded(value: float, path: Key) -> float:
    if type(value) is float and not math.isfinite(value):
        raise _NotFinite(*path)
    return _LARGEST if value > 0 else -_LARGEST
