"""Reads DSJSON, the log of Vowpal Wabbit and Azure Personalizer: one decision a line."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, field

from banditd.offline.logs.base import Log, Reading, Row, id_of
from banditd.offline.logs.dsjson_features import arms_of, context_of, given_id
from banditd.offline.logs.dsjson_line import VERSION, Extension, Line, Slot, choices_of, decode
from banditd.offline.logs.jsonl import check_format
from banditd.offline.tables.json_lines import UNREADABLE, explained, numbered_lines
from banditd.records.errors import Invalid, NewerFormat
from banditd.records.logged import FORMAT, LoggedOutcome

CHECKPOINT = '[{"PartitionId"'
"""The start of a line in which Personalizer notes its own progress. Such a line holds no decision."""


def is_dsjson(fields: dict[str, Any]) -> bool:
    has_own_name = fields.keys() & {"_label_cost", "_label_Cost", "_outcomes", "_multi"}
    return bool(has_own_name) or isinstance(fields.get("c"), dict) or {"RewardValue", "EventId"} <= fields.keys()


class _SlotFeatures(Struct):
    included: list[int] | None = field(name="_inc", default=None)


class _Actions(Struct):
    actions: Annotated[list[dict[str, Any]], Meta(min_length=1)] = field(name="_multi")
    slots: list[_SlotFeatures] = field(name="_slots", default=[])


class DsjsonLog(Log):
    def __init__(self, path: Path, blank_reward: float | None = None, *, unwraps_slots: bool = True) -> None:
        super().__init__(path)
        self._blank_reward, self._unwraps_slots = blank_reward, unwraps_slots
        self._remarks: Counter[str] = Counter()
        self._has_slot_features = False

    def notes(self) -> list[str]:
        return [f"{remark}: {count:,}." for remark, count in self._remarks.items()]

    def first_release_readings(self) -> Iterator[Reading]:
        """It left a slot's features under `sj`."""
        if self._has_slot_features:
            rows = DsjsonLog(self.path, self._blank_reward, unwraps_slots=False).rows()
            yield from (Reading.of(row.outcome) for row in rows)

    def rows(self) -> Iterator[Row]:
        self._remarks.clear()
        first_imitated = last_imitated = 0
        for number, text in numbered_lines(self.path):
            try:
                line = Line() if text.startswith(CHECKPOINT) else decode(text)
                self._fill_blanks(line)
                if self._is_skipped(line):
                    continue
                outcomes = list(self._outcomes(line))
            except UNREADABLE as error:
                raise self.fault(number, explained(error)) from None
            except Invalid as error:
                raise self.fault(number, error) from None
            labels: list[Line | Slot] = [line, *line.slots]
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

    def _fill_blanks(self, line: Line) -> None:
        if self._blank_reward is not None and line.c and line.cost is None:
            labels: list[Line | Slot] = [*line.slots] or [line]
            for label in labels:
                label.cost = -self._blank_reward if label.cost is None else label.cost

    def _is_skipped(self, line: Line) -> bool:
        if str(line.version).isdecimal() and int(line.version) > VERSION:
            raise NewerFormat(f"The DSJSON in {self.path}", line.version, VERSION)
        if line.extension:
            check_format(self.path, line.extension.format)
        if line.skip:
            self._remarks["Lines left out because of _skipLearn"] += 1
        elif line.cost is None and line.c and not line.slots:
            self._remarks["Warning: decisions left out for want of a _label_cost, which --blank-reward can give"] += 1
        elif line.cost is None and not line.slots:
            self._remarks["Lines left out because they have no _label_cost"] += 1
        else:
            return False
        return True

    def _outcomes(self, line: Line) -> Iterator[LoggedOutcome]:
        if not line.c or "_multi" not in line.c:
            raise Invalid("it has no actions in `c._multi`")
        listed, own = msgspec.convert(line.c, _Actions), line.extension or Extension(FORMAT)
        self._has_slot_features |= bool(listed.slots)
        arms = own.arms or arms_of(listed.actions)
        first_twin = list(range(len(arms))) if own.arms else self._first_twins(listed.actions)
        context = context_of(line.c, unwraps_slots=self._unwraps_slots) if own.context is UNSET else own.context
        time = None
        with suppress(ValueError):
            time = datetime.fromisoformat(line.time)
        taken: set[int] = set()
        for slot_index, (ranking, chances, cost) in enumerate(choices_of(line, len(arms))):
            included = listed.slots[slot_index].included if slot_index < len(listed.slots) else None
            left = (at for at in range(len(arms)) if at not in taken and (not included or at in included))
            offered, chosen = list(dict.fromkeys(first_twin[at] for at in left)), first_twin[ranking[0]]
            taken.add(ranking[0])
            chance_of: dict[int, float] = defaultdict(float)
            for at, chance in zip(ranking, chances, strict=False):
                chance_of[first_twin[at]] += chance
            complete = math.isclose(sum(chances), 1, abs_tol=1e-4)
            yield LoggedOutcome(
                format=FORMAT,
                id=line.id or None,
                time=time,
                context=context,
                arms=[arms[at] for at in offered],
                arm=id_of(arms[chosen]),
                propensity=chance_of.get(chosen),
                reward=0.0 - cost,
                slot=own.slot + slot_index,
                model_version=own.model_version,
                probabilities=[chance_of.get(at, 0.0) for at in offered] if complete else None,
                source=own.source,
                baseline=own.baseline,
                origin=own.origin,
                unit=own.unit,
                metrics=own.metrics,
                rollout=own.rollout,
                forced=own.forced,
                repeat=own.repeat,
            )

    def _first_twins(self, actions: list[dict[str, Any]]) -> list[int]:
        """For each action, the place of the first with its id."""
        names, places = list(map(given_id, actions)), dict[str, int]()
        twins = [at if name is None else places.setdefault(str(name), at) for at, name in enumerate(names)]
        if None in names:
            self._remarks["Lines whose actions have no id, and are known by their numbers from 1"] += 1
        if len(set(twins)) < len(twins):
            self._remarks["Lines that list an action twice, which is one arm with the probability of both"] += 1
        return twins
