"""Reads DSJSON, the log of Vowpal Wabbit and Azure Personalizer: one decision a line."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field

from banditd.offline.logs.base import Log, Row, id_of
from banditd.offline.logs.dsjson_features import arms_of, context_of, given_id
from banditd.offline.logs.jsonl import UNREADABLE, check_format, explained, numbered_lines
from banditd.records.errors import Invalid, NewerFormat
from banditd.records.logged import FORMAT, LoggedArm, LoggedOutcome

VERSION = 1
CHECKPOINT = '[{"PartitionId"'
"""The start of a line in which Personalizer notes its own progress. Such a line holds no decision."""
KEYS = {"_label_cost", "_outcomes", "c", "RewardValue"}
"""A line of DSJSON has one of these."""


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
    context: dict[str, Any] | list[Any] | UnsetType | None = UNSET
    """Present, as `arms` is, only where the line's features cannot express it exactly."""
    arms: list[str | int | LoggedArm] | None = None


class _Slot(Struct):
    cost: float = field(name="_label_cost")
    ranking: list[int] | int = field(name="_a")
    chances: list[float] | float = field(name="_p")
    true_cost: float | None = field(name="_original_label_cost", default=None)


class _SlotFeatures(Struct):
    included: list[int] | None = field(name="_inc", default=None)


class _Actions(Struct):
    actions: Annotated[list[dict[str, Any]], Meta(min_length=1)] = field(name="_multi")
    slots: list[_SlotFeatures] = field(name="_slots", default=[])


class _Line(Struct):
    c: dict[str, Any] | None = None
    a: list[int] = []
    p: list[float] = []
    pdrop: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    cost: float | None = field(name="_label_cost", default=None)
    true_cost: float | None = field(name="_original_label_cost", default=None)
    index: int | None = field(name="_labelIndex", default=None)
    number: int | None = field(name="_label_Action", default=None)
    chance: float | None = field(name="_label_probability", default=None)
    slots: list[_Slot] = field(name="_outcomes", default=[])
    skip: bool = field(name="_skipLearn", default=False)
    id: str | None = field(name="EventId", default=None)
    time: str = field(name="Timestamp", default="")
    version: str | int = field(name="Version", default=VERSION)
    extension: Extension | None = field(name="_banditd", default=None)


_decode = msgspec.json.Decoder(_Line).decode


class DsjsonLog(Log):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._remarks: Counter[str] = Counter()

    def notes(self) -> list[str]:
        return [f"{remark}: {count:,}." for remark, count in self._remarks.items()]

    def rows(self) -> Iterator[Row]:
        self._remarks.clear()
        first_imitated = last_imitated = 0
        for number, text in numbered_lines(self.path):
            try:
                line = _Line() if text.startswith(CHECKPOINT) else _decode(text)
                if self._is_skipped(line):
                    continue
                outcomes = list(self._outcomes(line))
            except UNREADABLE as error:
                raise self.fault(number, explained(error)) from None
            except Invalid as error:
                raise self.fault(number, error) from None
            labels: list[_Line | _Slot] = [line, *line.slots]
            if any(label.true_cost not in (None, label.cost) for label in labels if label.cost is not None):
                first_imitated, last_imitated = first_imitated or number, number
            yield from (Row(number, outcome, 1 / (1 - line.pdrop)) for outcome in outcomes)
        # Not every line of apprentice mode can be recognised, so dropping those that can would bias the rest.
        if first_imitated:
            raise self.fault(
                first_imitated,
                f"_label_cost is not _original_label_cost, here and as late as line {last_imitated}. That is "
                "apprentice mode, which logs actions that were not shown and a reward for imitation. Keep only the "
                "lines from the time when the loop was in online mode",
            )

    def _is_skipped(self, line: _Line) -> bool:
        if str(line.version).isdecimal() and int(line.version) > VERSION:
            raise NewerFormat(f"The DSJSON in {self.path}", line.version, VERSION)
        if line.extension:
            check_format(self.path, line.extension.format)
        if line.skip:
            self._remarks["Lines left out because of _skipLearn"] += 1
        elif line.cost is None and not line.slots:
            self._remarks["Lines left out because they have no _label_cost"] += 1
        else:
            return False
        return True

    def _outcomes(self, line: _Line) -> Iterator[LoggedOutcome]:
        if not line.c or "_multi" not in line.c:
            raise Invalid("it has no actions in `c._multi`")
        listed, own = msgspec.convert(line.c, _Actions), line.extension or Extension(FORMAT)
        if any(given_id(action) is None for action in listed.actions):
            self._remarks["Lines whose actions have no id, and are known by their numbers from 1"] += 1
        arms = own.arms or arms_of(listed.actions)
        context = context_of(line.c) if own.context is UNSET else own.context
        time = None
        with suppress(ValueError):
            time = datetime.fromisoformat(line.time)
        taken: set[int] = set()
        for slot_index, slot in enumerate(line.slots or [_only_slot(line)]):
            ranking = slot.ranking if isinstance(slot.ranking, list) else [slot.ranking]
            chances = slot.chances if isinstance(slot.chances, list) else [slot.chances]
            if not ranking or not all(0 <= action < len(arms) for action in ranking):
                counting = "`_a` counts from 0" if line.slots else "`a` counts from 1"
                raise Invalid(f"it names an action that is not among the {len(arms)} of `_multi`; {counting}")
            if chances and len(chances) != len(ranking):
                raise Invalid(f"it ranks {len(ranking)} actions but has {len(chances)} probabilities")
            included = listed.slots[slot_index].included if slot_index < len(listed.slots) else None
            offered = [at for at in range(len(arms)) if at not in taken and (not included or at in included)]
            taken.add(ranking[0])
            chance_of = dict(zip(ranking, chances, strict=False))
            complete = math.isclose(sum(chances), 1, abs_tol=1e-4)
            yield LoggedOutcome(
                format=FORMAT,
                id=line.id or None,
                time=time,
                context=context,
                arms=[arms[at] for at in offered],
                arm=id_of(arms[ranking[0]]),
                propensity=chance_of.get(ranking[0]),
                reward=0.0 - slot.cost,
                slot=own.slot + slot_index,
                model_version=own.model_version,
                probabilities=[chance_of.get(at, 0.0) for at in offered] if complete else None,
                source=own.source,
                baseline=own.baseline,
                origin=own.origin,
                unit=own.unit,
                metrics=own.metrics,
            )


def _only_slot(line: _Line) -> _Slot:
    assert line.cost is not None
    labelled = line.number if line.index is None else line.index + 1
    if line.a and labelled not in (None, line.a[0]):
        raise Invalid(f"its label is for action {labelled}, but `a` begins with {line.a[0]}, and must with the chosen")
    ranking = line.a or ([] if labelled is None else [labelled])
    # Some writers fold pdrop into _label_probability and some do not. `p` never has it.
    if line.p:
        return _Slot(line.cost, [number - 1 for number in ranking], line.p)
    return _Slot(line.cost, [number - 1 for number in ranking[:1]], [] if line.chance is None else [line.chance])
