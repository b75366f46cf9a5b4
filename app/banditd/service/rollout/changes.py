"""How a configuration's rollout changes: by a caller, by a guardrail and by the ramp. Nothing here uses the store."""

from datetime import UTC, datetime
from typing import Any, Literal

from banditd.engine.rollout.watch import RolloutWatch
from banditd.records.config import SERVICE_FIELDS, BanditConfig
from banditd.records.objective import with_names
from banditd.records.rollout import MOST_EVENTS, RolloutEvent, Stop
from banditd.service.rollout.readings import States


def replacing(present: BanditConfig, config: BanditConfig) -> BanditConfig:
    """A PUT that repeats the ramp may lower the rollout, but not raise it: its body may be older than the last step."""
    if not config.ramp or _steps(config) != _steps(present):
        return config
    return config.model_copy(update={"rollout": min(config.rollout, present.rollout)})


def succeeding(before: BanditConfig, config: BanditConfig) -> BanditConfig:
    """What to store when a caller asks for `config` in place of `before`."""
    kept = {field: getattr(before, field) for field in SERVICE_FIELDS}
    config = config.model_copy(update=kept | {"metrics": with_names(config.metrics, config.guardrails)})
    is_moved = config.rollout != before.rollout
    # Whoever has set the rollout to 0, now or during an earlier ramp, wants the policy off.
    is_halted = not config.rollout and (is_moved or before.ramp is not None)
    if config.ramp and _steps(config) != _steps(before) and not is_halted:
        return _at_step(config, config.ramp.steps[0], "The ramp began at its first step", {}, datetime.now(UTC))
    return config.model_copy(update={"ramping": False}) if is_moved or not config.ramp else config


def resumed(config: BanditConfig, now: datetime) -> BanditConfig:
    reason = f"The stop was lifted, at a rollout of {config.rollout:g}."
    return _recorded(config, "resume", config.rollout, reason, {}, now, stopped=None)


def next_config(
    watch: RolloutWatch, config: BanditConfig, states: States, now: datetime, *, may_step: bool = True
) -> BanditConfig | None:
    """After the stop or the step that is due, if one is."""
    return _stopped(config, states, now) or (_stepped(config, states, now) if may_step and watch.has_waited else None)


def _stopped(config: BanditConfig, states: States, now: datetime) -> BanditConfig | None:
    breaches = [own.verdict for name, own in states.items() if own.state == "breached" and config.guardrails[name].stop]
    if config.stopped or not breaches:
        return None
    reason = " ".join(breaches)
    return _recorded(config, "stop", 0, reason, states, now, stopped=Stop(reason=reason, time=_as_text(now)))


def _stepped(config: BanditConfig, states: States, now: datetime) -> BanditConfig | None:
    if any(own.state != "safe" for own in states.values()):
        return None
    step = next(step for step in _steps(config) if step > config.rollout)
    why = "The data ruled out a breach of each guardrail" if states else "Its time had passed"
    return _at_step(config, step, f"{why} at {config.rollout:g}, so the ramp took its next step", states, now)


def _steps(config: BanditConfig) -> list[float]:
    return config.ramp.steps if config.ramp else []


def _at_step(config: BanditConfig, step: float, why: str, states: States, now: datetime) -> BanditConfig:
    reason, is_last = f"{why}, a rollout of {step:g}.", step == _steps(config)[-1]
    return _recorded(config, "step", step, reason, states, now, rollout=step, ramping=not is_last)


def _recorded(
    config: BanditConfig,
    kind: Literal["step", "stop", "resume"],
    share: float,
    reason: str,
    states: States,
    now: datetime,
    **changes: Any,
) -> BanditConfig:
    evidence = {name: own.evidence for name, own in states.items()}
    event = RolloutEvent(kind=kind, time=_as_text(now), rollout=share, reason=reason, evidence=evidence)
    return config.model_copy(update=changes | {"rollout_events": [*config.rollout_events, event][-MOST_EVENTS:]})


def _as_text(time: datetime) -> str:
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
