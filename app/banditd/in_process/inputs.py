"""Takes a notebook's values as the service's, and words refusals as `ValueError`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np

from banditd.in_process.decision import LocalDecision
from banditd.records.errors import BanditdError, Invalid, quoted
from banditd.records.fields import ArmId, DescribedArm
from banditd.records.requests import RewardRequest


def checked_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    try:
        numbers = {name: float(value) for name, value in metrics.items()}
    except TypeError:
        raise Invalid("Each metric must be one number. Leave out a metric that did not come.") from None
    return RewardRequest.from_fields({"unit": 0, "metrics": numbers}).values


def slot_of(decision: LocalDecision, slot: int | None, arm: ArmId | None = None) -> int | None:
    """None where `arm` names it, or nothing does."""
    if not isinstance(decision, LocalDecision):
        raise ValueError("Give the decision that `decide` returned, not its arm or an id.")
    if arm is not None:
        if str(arm) not in [str(each) for each, _ in decision.slate]:
            raise ValueError(f"This decision did not show the arm {quoted(arm)}.")
        return None
    if not isinstance(slot, (int, np.integer, type(None))):
        raise ValueError(f"A slot is a number from 0, not {quoted(slot)}.")
    count = len(decision._slate.slots)
    if not 0 <= (slot or 0) < count:
        raise ValueError(f"This decision has no slot {slot}: it filled {count}, numbered from 0.")
    return None if slot is None else int(slot)


def required_slot(decision: LocalDecision, slot: int | None) -> int:
    if (named := slot_of(decision, slot)) is None and len(decision._slate.slots) > 1:
        raise ValueError("This decision filled several slots. Give the slot that earned the reward.")
    return named or 0


def refuse_others(fields: Iterable[str], known: tuple[str, ...]) -> None:
    for name in fields:
        if name not in known:
            raise Invalid(f"Unknown field {quoted(name)}. In process, the fields are {', '.join(known)}.")


def as_json(value: object) -> Any:
    """Notebooks hand out numpy's numbers and arrays, and tuples, where JSON has plain numbers and lists.

    NaN, which is how a data frame says that a value is missing, becomes null.
    """
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_plain))


def _plain(value: Any) -> object:
    if isinstance(value, DescribedArm):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise Invalid(f"A value of type {type(value).__name__} cannot be used. Turn it into a number or a string.")


@contextmanager
def as_value_errors() -> Iterator[None]:
    try:
        yield
    except BanditdError as error:
        raise ValueError(str(error)) from None
