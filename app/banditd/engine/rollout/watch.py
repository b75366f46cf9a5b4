"""Follows a bandit's log for its guardrails and its ramp."""

import math

import msgspec
import numpy as np

from banditd.engine.joining.columns import Columns
from banditd.engine.monitor.lifts import Comparisons, comparisons_of
from banditd.engine.rollout.evidence import MetricEvidence, Span
from banditd.records.config import BanditConfig
from banditd.records.state import State, Stateful


def stage_of(config: BanditConfig) -> str:
    """Names the time since the latest step or resumption. A stop begins no stage, so its evidence stays in view."""
    starts = (event for event in reversed(config.rollout_events) if event.kind != "stop")
    return next((f"{event.kind} {event.rollout} {event.time}" for event in starts), "")


class _Stage(msgspec.Struct, omit_defaults=True):
    name: str = ""
    began: int = 0
    evidence: dict[str, MetricEvidence] = {}
    window_ms: int = 0
    """The longest that any of its decisions had."""
    step_at: int | None = None
    """When the ramp's `min_seconds` are over."""
    ticked: int = 0


class RolloutWatch(Stateful):
    def __init__(self) -> None:
        self._stage = _Stage()

    @property
    def evidence(self) -> dict[str, MetricEvidence]:
        return self._stage.evidence

    @property
    def has_waited(self) -> bool:
        """The ramp has a step left, and has been at this one for its `min_seconds`."""
        return self._stage.step_at is not None and self._stage.step_at < self._stage.ticked

    @property
    def next_time(self) -> int | None:
        """When a tick will next change what it says."""
        stage = self._stage
        times = [each.ripening[0].until + stage.window_ms for each in stage.evidence.values() if each.ripening]
        return min(times if stage.step_at is None or self.has_waited else [*times, stage.step_at], default=None)

    def configured(self, config: BanditConfig, now: int) -> None:
        if not (config.guardrails or config.ramping):
            self._stage = _Stage()
            return
        if (name := stage_of(config)) != self._stage.name or not self._stage.began:
            self._stage = _Stage(name, now)
        stage = self._stage
        # A decision of this very millisecond may have come before the change.
        stage.evidence = {each: stage.evidence.get(each) or MetricEvidence(Span(now + 1)) for each in config.guardrails}
        stage.window_ms = max(stage.window_ms, config.feedback.window_ms)
        ramp = config.ramp if config.ramping and not config.stopped else None
        stage.step_at = stage.began + math.ceil(1000 * ramp.min_seconds) if ramp else None

    def joined(self, batch: Columns) -> None:
        if self.evidence:
            comparisons = _with_baseline(batch)
            for name, evidence in self.evidence.items():
                evidence.add(name, batch, comparisons, self._stage.window_ms)

    def amended(self, additions: Columns) -> None:
        if self.evidence:
            comparisons = _with_baseline(additions)
            for name, evidence in self.evidence.items():
                evidence.amend(name, additions, comparisons)

    def ticked(self, now: int) -> None:
        """All that settled before this time must have been counted."""
        if self._stage.began:
            self._stage.ticked = now
            for evidence in self.evidence.values():
                evidence.ripen(now - self._stage.window_ms)

    def state(self, *, full: bool) -> State:
        return {"stage": msgspec.to_builtins(self._stage, str_keys=True)}

    def restore(self, state: State) -> None:
        self._stage = msgspec.convert(state["stage"], _Stage, str_keys=True)


def _with_baseline(batch: Columns) -> Comparisons:
    baseline, uniform = comparisons_of(batch)
    return Comparisons(baseline, uniform.among(np.zeros(len(batch.time), bool)))
