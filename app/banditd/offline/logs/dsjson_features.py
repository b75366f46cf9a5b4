"""Contexts and arms to and from the features of DSJSON, where an object is a namespace and `_name` is no feature."""

from typing import Any

from banditd.offline.logs.base import id_of
from banditd.records.logged import LoggedArm
from banditd.records.namespaces import merged

# Personalizer logs a call's `contextFeatures`, an action's `features` and a slot's under these names.
_CONTEXT_LIST, _ACTION_LIST, _SLOT_LIST = "FromUrl", "j", "sj"
_IDENTITY = "i"


def context_of(shared: dict[str, Any], *, unwraps_slots: bool = True) -> dict[str, Any] | None:
    """The context as the Personalizer routes would build it, so that imported rows and live traffic agree."""
    of_slots = [
        {"slots": {str(slot.get("_id", number)): features}}
        for number, slot in enumerate(shared.get("_slots", ()))
        if (features := _unwrapped(slot, _SLOT_LIST if unwraps_slots and _SLOT_LIST in slot else _ACTION_LIST))
    ]
    return _unwrapped(shared, _CONTEXT_LIST, *of_slots) or None


def given_id(action: dict[str, Any]) -> str | int | None:
    identity = action.get(_IDENTITY)
    names = action.get("_tag"), identity.get("id") if isinstance(identity, dict) else None, action.get("_id")
    return next((name for name in (*names, action.get("id")) if type(name) in (str, int) and name != ""), None)


def arms_of(actions: list[dict[str, Any]]) -> list[str | int | LoggedArm]:
    """An action without an id is known by its number, from 1."""
    arms: list[str | int | LoggedArm] = []
    for number, action in enumerate(actions, 1):
        name = given_id(action)
        features = _unwrapped(action, _ACTION_LIST)
        if isinstance(identity := features.get(_IDENTITY), dict) and identity.keys() <= {"id", "constant"}:
            del features[_IDENTITY]
        name = number if name is None else name
        arms.append(LoggedArm(name, features) if features else name)
    return arms


def _unwrapped(members: dict[str, Any], wrapper: str, *more: dict[str, Any]) -> dict[str, Any]:
    rest, wrapped = dict(members), members.get(wrapper)
    objects = rest.pop(wrapper) if isinstance(wrapped, list) and all(type(each) is dict for each in wrapped) else []
    # Vowpal Wabbit reads each word of `_text` as a feature.
    words = [{"text": word} for word in str(members.get("_text") or "").split()]
    return merged([*objects, rest, *words, *more])


def action_for(arm: str | int | LoggedArm) -> dict[str, Any]:
    name = str(id_of(arm))
    action: dict[str, Any] = {"_tag": name, _IDENTITY: {"id": name}}
    if isinstance(arm, LoggedArm) and arm.features:
        action[_ACTION_LIST] = [namespace_for(arm.features)]
    return action


def namespace_for(features: dict[str, Any] | list[Any] | None) -> dict[str, Any]:
    """The features as a namespace, using only the names and values that Vowpal Wabbit can parse."""
    members = {"values": features} if isinstance(features, list) else features or {}
    return {
        f"f{name}" if name.startswith("_") or not name else name: _written(value)
        for name, value in members.items()
        if value is not None
    }


def _written(value: Any) -> Any:
    if isinstance(value, dict):
        return namespace_for(value)
    if not isinstance(value, list) or all(type(each) in (int, float) for each in value):
        return value
    if all(each is None or isinstance(each, str) for each in value):
        return namespace_for({each: 1 for each in value if each is not None})
    return namespace_for({str(at): each for at, each in enumerate(value)})
