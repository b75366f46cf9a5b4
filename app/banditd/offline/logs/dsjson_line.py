"""One line of DSJSON or of Vowpal Wabbit's plain JSON, and the choices that it records."""

import math
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field

from banditd.records.errors import Invalid
from banditd.records.logged import LoggedArm

VERSION = 1


class Extension(Struct, omit_defaults=True):
    """What banditd adds to a line, under a name that other readers skip."""

    format: int
    slot: int = 0
    model_version: int | None = None
    source: Literal["policy", "baseline"] | None = None
    baseline: str | int | None = None
    origin: str | None = None
    unit: str | int | None = None
    metrics: dict[str, float] | None = None
    rollout: float | None = None
    forced: bool | None = None
    repeat: bool | None = None
    context: dict[str, Any] | list[Any] | UnsetType | None = UNSET
    """Present, as `arms` is, only where the line's features cannot express it exactly."""
    arms: list[str | int | LoggedArm] | None = None


class Slot(Struct):
    ranking: list[int] | int = field(name="_a")
    chances: list[float] | float = field(name="_p")
    cost: float | None = field(name="_label_cost", default=None)
    true_cost: float | None = field(name="_original_label_cost", default=None)


class Line(Struct):
    c: dict[str, Any] | None = None
    a: list[int] = []
    p: list[float] = []
    pdrop: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    cost: float | None = field(name="_label_cost", default=None)
    true_cost: float | None = field(name="_original_label_cost", default=None)
    index: int | None = field(name="_labelIndex", default=None)
    number: int | None = field(name="_label_Action", default=None)
    chance: float | None = field(name="_label_probability", default=None)
    slots: list[Slot] = field(name="_outcomes", default=[])
    skip: bool = field(name="_skipLearn", default=False)
    id: str | None = field(name="EventId", default=None)
    time: str = field(name="Timestamp", default="")
    version: str | int = field(name="Version", default=VERSION)
    extension: Extension | None = field(name="_banditd", default=None)


class Choice(NamedTuple):
    ranking: list[int]
    """Places in `_multi`, from 0, the chosen first."""
    chances: list[float]
    cost: float


_decode_fields = msgspec.json.Decoder(dict[str, Any]).decode
_SPELLINGS = {name.lower(): name for name in ("_label_cost", "_label_probability", "_label_Action")}


def decode(text: str) -> Line:
    """Vowpal Wabbit takes a label's names in any case. Its plain JSON has the features beside the label, not in `c`."""
    fields = _decode_fields(text)
    if isinstance(label := fields.get("_label"), dict):
        fields |= {f"_label_{name}": value for name, value in label.items()}
    own = {_SPELLINGS.get(name.lower(), name): value for name, value in fields.items()}
    if "_multi" in fields and not (isinstance(shared := fields.get("c"), dict) and "_multi" in shared):
        own = {name: value for name, value in own.items() if name.startswith("_")} | {"c": fields}
    return msgspec.convert(own, Line)


def choices_of(line: Line, actions: int) -> list[Choice]:
    """One for each slot."""
    choices = [_of_slot(line, slot) for slot in line.slots] or [_of_label(line, actions)]
    for ranking, chances, _ in choices:
        if not ranking or not all(0 <= action < actions for action in ranking):
            counting = "`_a` counts from 0" if line.slots else "`a` counts from 1, and `_labelIndex` from 0"
            raise Invalid(f"it names an action that is not among the {actions} of `_multi`; {counting}")
        _check_lengths(ranking, chances)
    return choices


def _check_lengths(ranking: list[int], chances: list[float]) -> None:
    if chances and len(chances) != len(ranking):
        raise Invalid(f"it ranks {len(ranking)} actions but has {len(chances)} probabilities")


def _of_slot(line: Line, slot: Slot) -> Choice:
    if slot.cost is None and line.cost is not None:
        raise Invalid(
            "one cost covers the whole slate, so no slot's own reward is known. Give each of `_outcomes` its own "
            "`_label_cost`"
        )
    if slot.cost is None:
        raise Invalid("one of `_outcomes` has no `_label_cost`")
    ranking = slot.ranking if isinstance(slot.ranking, list) else [slot.ranking]
    return Choice(ranking, slot.chances if isinstance(slot.chances, list) else [slot.chances], slot.cost)


def _of_label(line: Line, actions: int) -> Choice:
    assert line.cost is not None
    first = 0 if 0 in line.a and max(line.a) < actions else 1
    ranking = [number - first for number in line.a]
    chosen = line.index if line.index is not None or line.number is None else line.number - 1
    # Some writers fold pdrop into _label_probability and some do not. `p` never has it.
    if not (line.p and ranking):
        ranking = ranking[:1] if chosen is None else [chosen]
        return Choice(ranking, line.p or ([] if line.chance is None else [line.chance]), line.cost)
    if chosen is None or chosen == ranking[0]:
        return Choice(ranking, line.p, line.cost)
    _check_lengths(ranking, line.p)
    chance_of = dict(zip(ranking, line.p, strict=True))
    chance = chance_of.pop(chosen, math.nan)
    if not any(math.isclose(chance * kept, line.chance or 0, rel_tol=1e-3) for kept in (1, 1 - line.pdrop)):
        raise Invalid(
            f"its label is for action {chosen + first}, but `a` begins with {line.a[0]}, and `p` does not give that "
            "action the `_label_probability`"
        )
    return Choice([chosen, *chance_of], [chance, *chance_of.values()], line.cost)
