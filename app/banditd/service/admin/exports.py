"""Export: a bandit's outcomes, found by joining its retained log again. Its route is /outcomes."""

from collections.abc import Iterator
from typing import Any, cast

import msgspec

from banditd.engine.joining.join import Join, Settled
from banditd.engine.joining.joined import Joined, Ready, look_up
from banditd.records import events
from banditd.records.logged import FORMAT, FeatureReferences, LoggedArm, LoggedOutcome
from banditd.records.objective import PLAIN, Metrics
from banditd.service.admin.bandits import config_of
from banditd.service.learning.log_reader import LogReader
from banditd.store.base import BanditState
from banditd.store.protocols import Store

_NULL = msgspec.Raw(b"null")
# Each page is worked out while holding the GIL, in a process that also decides.
_PAGE, _PAGE_BYTES = 128, 1 << 20
_encode = msgspec.json.Encoder().encode


def export_outcomes(store: Store, state: BanditState) -> Iterator[bytes]:
    """Pages of JSON lines, up to the moment of `state`."""
    log, config = LogReader(store, state.name), config_of(state)
    later: dict[int, Metrics] = {}
    for settled in _settled(log, state) if config.metrics else ():
        if settled.is_addition:
            later.setdefault(settled.key, {}).update(settled.metrics or {})
    ready: list[Ready] = []
    references = FeatureReferences()
    for settled in _settled(log, state):
        if settled.reward is not None:
            metrics = settled.metrics
            if more := later.get(settled.key):
                metrics = more | ({PLAIN: settled.reward} if metrics is None else metrics)
            ready.append((settled.position, settled.slot, settled.reward, metrics))
        if len(ready) == _PAGE:
            yield from _pages(ready, log, state, config.objective, references)
            ready = []
    if ready:
        yield from _pages(ready, log, state, config.objective, references)


def _settled(log: LogReader, state: BanditState) -> Iterator[Settled]:
    join, position = Join(takes_additions=True), max(state.first, state.generation) - 1
    while position < state.position:
        page = log.read(position, _PAGE)
        # Where trimming or a deletion overtakes the export, the open decisions' rewards may be gone.
        if not (entries := [entry for entry in page if entry.position <= state.position]):
            return
        if entries[0].position != position + 1:
            join = Join(takes_additions=True)
        for entry in entries:
            while settled := join.close_next(entry.time):
                yield settled
            if entry.kind in Join.KINDS:
                yield from join.take(entry)
        position = entries[-1].position
    while settled := join.close_next(state.now):
        yield settled


def _pages(
    ready: list[Ready], log: LogReader, state: BanditState, objective: Metrics, references: FeatureReferences
) -> Iterator[bytes]:
    while ready:
        joined, taken = look_up(ready, log, objective)
        ready = ready[taken:]
        digests = list({digest for each in joined for digest in each.decision.arm_features or () if digest})
        bodies = log.arm_features(digests) if digests else {}
        features = {digest: msgspec.json.decode(body) for digest, body in bodies.items()}
        page = bytearray()
        for each in joined:
            page += _encode(references.shortened(_logged(each, features, state))) + b"\n"
            if len(page) >= _PAGE_BYTES or each is joined[-1]:
                yield bytes(page)
                page.clear()


def _logged(joined: Joined, features: dict[str, Any], state: BanditState) -> LoggedOutcome:
    time, decision, slot, reward, metrics, _ = joined
    filled, candidates = decision.slots[slot], decision.candidates(slot)
    return LoggedOutcome(
        format=FORMAT,
        id=decision.id,
        time=state.clock.as_datetime(time),
        context=None if decision.context == _NULL else cast(Any, decision.context),
        arms=[_arm(decision, arm, features) for arm in candidates],
        arm=decision.arms[filled.arm],
        propensity=filled.propensity,
        reward=reward,
        slot=slot,
        model_version=decision.model_version,
        probabilities=None if slot else [decision.probabilities[arm] for arm in candidates],
        source="baseline" if decision.by_baseline else "policy",
        baseline=decision.arms[decision.baseline[slot]] if slot < len(decision.baseline) else None,
        origin=state.origin,
        unit=decision.unit,
        metrics=metrics,
    )


def _arm(decision: events.Decision, arm: int, features: dict[str, Any]) -> str | int | LoggedArm:
    digest = decision.arm_features[arm] if decision.arm_features else ""
    if not (own := features.get(digest)) and not decision.values:
        return decision.arms[arm]
    value, cost = (decision.values[arm], decision.costs[arm]) if decision.values else (None, None)
    return LoggedArm(decision.arms[arm], own, value, cost, digest if own and decision.is_shortlist else None)
