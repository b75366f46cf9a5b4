"""Turns settled slots into outcomes. The join keeps only positions, so their decisions are read from the log."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import msgspec

from banditd.engine.model.outcome import Outcome
from banditd.features.flatten import NO_FEATURES, Features, flatten
from banditd.features.signals import with_signals
from banditd.records import events
from banditd.records.events import MAX_SLOTS, Decision, Entry
from banditd.records.objective import PLAIN, PLAIN_OBJECTIVE, Metrics, value_of

log = logging.getLogger(__name__)

# A batch ends once its entries add up to this, so that large contexts cannot exhaust the learner's memory.
_BATCH_BYTES = 8 << 20
_new = tuple.__new__  # A named tuple's own constructor is Python code, and takes twice as long.
_decode = msgspec.json.Decoder().decode


Ready = tuple[int, int, float, Metrics | None]
"""A slot's position, number, reward and metrics, as in `Settled`."""


class Archive(Protocol):
    """Where the engine looks up what it knows only by position or digest."""

    def entries(self, positions: list[int]) -> Iterator[Entry | None]:
        """In order, and read as they are asked for. None stands for one that is not in the log."""

    def arm_features(self, digests: list[str]) -> dict[str, bytes]: ...


class Joined(NamedTuple):
    time: int
    """Of the decision."""
    decision: Decision
    """The slots of a slate share one, and its context is still JSON text."""
    slot: int
    reward: float
    """Under the objective, and before any clipping."""
    metrics: Metrics | None = None
    """None where `reward` is the plain reward."""
    key: int = 0


def _first_batch(positions: list[int], archive: Archive) -> dict[int, Entry | None]:
    batch, size = {}, 0
    for position, entry in zip(positions, archive.entries(positions), strict=True):
        batch[position] = entry
        if (size := size + len(entry.body if entry else b"")) >= _BATCH_BYTES:
            break
    return batch


def look_up(ready: Sequence[Ready], archive: Archive, objective: Metrics = PLAIN_OBJECTIVE) -> tuple[list[Joined], int]:
    """Joins a batch from the start of `ready`.

    Also returns how many of `ready` that took. One whose decision cannot be read is left out.
    """
    entries = _first_batch(list(dict.fromkeys(each[0] for each in ready)), archive)
    decisions: dict[int, Decision] = {}
    is_plain = objective == PLAIN_OBJECTIVE
    joined: list[Joined] = []
    for taken, (position, slot, reward, metrics) in enumerate(ready):
        if position not in entries:
            return joined, taken
        try:
            if (entry := entries[position]) is None:
                raise LookupError
            decision = decisions[position] = decisions.get(position) or events.decode_decision(entry.body)
            filled, arms = decision.slots[slot], len(decision.arms)
            if not (0 <= filled.arm < arms and 0 < filled.propensity <= 1):
                raise ValueError
            if decision.arm_features and len(decision.arm_features) != arms:
                raise ValueError
        except (ValueError, LookupError) as error:
            log.error("Passed over the unreadable decision at position %d (%s).", position, type(error).__name__)
        else:
            if metrics is not None or not is_plain:
                metrics = {PLAIN: reward} if metrics is None else metrics
                reward = value_of(metrics, objective, decision.rule.on_silence)
            joined.append(_new(Joined, (entry.time, decision, slot, reward, metrics, position * MAX_SLOTS + slot)))
    return joined, len(ready)


Shown = tuple[int, str, str]
"""A slot's time, arm and campaign."""


class _Filled(msgspec.Struct, gc=False):
    arm: int
    campaign: str = ""


class _Showing(msgspec.Struct, gc=False):
    arms: list[str | int]
    slots: list[_Filled]


_decode_showing = msgspec.json.Decoder(_Showing).decode


def look_up_shown(keys: Sequence[int], archive: Archive) -> list[Shown]:
    """For slots with nothing to learn, so it reads little of each decision. One that cannot be read is left out."""
    slots: dict[int, list[int]] = {}
    for key in keys:
        slots.setdefault(key // MAX_SLOTS, []).append(key % MAX_SLOTS)
    shown: list[Shown] = []
    for (position, own), entry in zip(slots.items(), archive.entries(list(slots)), strict=True):
        try:
            if entry is None:
                raise LookupError
            decision = _decode_showing(entry.body)
            for slot in own:
                filled = decision.slots[slot]
                shown.append((entry.time, str(decision.arms[filled.arm]), filled.campaign))
        except (ValueError, LookupError) as error:
            log.error("Passed over the unreadable decision at position %d (%s).", position, type(error).__name__)
    return shown


def context_of(decision: Decision) -> Features:
    return flatten(_decode(decision.context))


def outcomes_of(joined: Sequence[Joined], archive: Archive, first_version: int = 0) -> list[Outcome]:
    """The traces of models before `first_version` may be another policy's, and are left out."""
    digests = [
        each.arm_features[each.slots[slot].arm] if each.arm_features else "" for _, each, slot, _, _, _ in joined
    ]
    wanted = list(set(digests) - {""})
    bodies = archive.arm_features(wanted) if wanted else {}
    arm_features = {digest: flatten(_decode(body)) for digest, body in bodies.items()}
    contexts: dict[int, Features] = {}
    outcomes: list[Outcome] = []
    arms: list[str | int] = []
    ids: tuple[str, ...] = ()
    for (_, decision, slot, reward, metrics, key), digest in zip(joined, digests, strict=True):
        if (context := contexts.get(id(decision))) is None:
            context = contexts[id(decision)] = context_of(decision)
        if decision.arms != arms:
            arms, ids = decision.arms, tuple(map(str, decision.arms))
        filled = decision.slots[slot]
        offered, arm = ids, filled.arm
        if slot or decision.excluded:
            candidates = decision.candidates(slot)
            offered, arm = tuple(ids[at] for at in candidates), candidates.index(arm)
        features = arm_features.get(digest, NO_FEATURES)
        if decision.signals:
            features = with_signals(features, decision.signals[filled.arm])
        trace = filled.trace if decision.model_version >= first_version else []
        fields = context, offered, arm, features, filled.propensity, trace, reward, slot, metrics, key, None
        outcomes.append(_new(Outcome, (*fields, decision.is_shortlist)))
    return outcomes


def imported_outcomes(positions: list[int], archive: Archive) -> tuple[list[Outcome], list[str | int | None], int]:
    """A batch from the start of `positions`, the unit of each outcome, and how many positions it took."""
    entries, outcomes, units = _first_batch(positions, archive), [], []
    for position, entry in entries.items():
        try:
            row = events.decode_imported(entry.body if entry else b"")
        except ValueError:
            log.error("Passed over the unreadable imported row at position %d.", position)
            continue
        # With no propensity, a policy that weighs outcomes by it weighs them all alike.
        context, features, propensity = flatten(row.context), flatten(row.arm_features), row.propensity or 1.0
        features = with_signals(features, row.signals) if row.signals else features
        outcomes.append(
            Outcome(context, tuple(row.arms), row.arm, features, propensity, [], row.reward, row.slot, row.metrics)
        )
        units.append(row.unit)
    return outcomes, units, len(entries)
