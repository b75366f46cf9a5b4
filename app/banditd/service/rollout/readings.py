"""What the evidence says of each guardrail."""

import math
from typing import Literal

import msgspec

from banditd.engine.rollout.evidence import MetricEvidence, Span
from banditd.engine.rollout.watch import RolloutWatch, stage_of
from banditd.estimators.sequence import ERROR_RATE
from banditd.records.config import BanditConfig
from banditd.records.errors import quoted
from banditd.records.rollout import Evidence, Guardrail
from banditd.service.insight.lift import lift_in_own_units


class GuardrailState(Evidence):
    """A guardrail's reading. It covers the time since the guardrail was set, or since the latest step or resumption. If
    a more recent span breaches the limit, it covers that span."""

    state: Literal["safe", "unknown", "breached"] = "unknown"
    """`breached`: the whole interval is beyond a limit. `safe`: it is within the limits, also over closed windows
    alone."""
    verdict: str
    """The state in words, with what is missing if it is `unknown`."""

    @property
    def evidence(self) -> Evidence:
        return Evidence(value=self.value, low=self.low, high=self.high, outcomes=self.outcomes)


States = dict[str, GuardrailState]


class Readings(msgspec.Struct, omit_defaults=True):
    """What a learner publishes about the guardrails."""

    stage: str = ""
    states: dict[str, dict[str, str | int | float | None]] = {}

    def under(self, config: BanditConfig) -> States:
        """The learner may not yet have read of a step, a resumption or a new guardrail."""
        known = self.states if self.stage == stage_of(config) else {}
        return {
            name: GuardrailState.from_fields(known[name]) if name in known else _unmeasured(name, config)
            for name in config.guardrails
        }


def states_of(watch: RolloutWatch, config: BanditConfig) -> States:
    return {name: _state(name, evidence, config) for name, evidence in watch.evidence.items()}


def _unmeasured(name: str, config: BanditConfig, outcomes: int = 0) -> GuardrailState:
    if 0 < (rollout := config.as_served().rollout) < 1:
        reason = "each side of the rollout needs more outcomes, from more units"
    else:
        reason = f"the {'baseline' if rollout else 'policy'} gets no traffic"
    return GuardrailState(outcomes=outcomes, verdict=f"The guardrail on {quoted(name)} cannot measure: {reason}.")


def _state(name: str, evidence: MetricEvidence, config: BanditConfig) -> GuardrailState:
    guardrail, whole = config.guardrails[name], _measured(evidence.whole, config)
    for lift in (whole, *(_measured(span, config) for span in evidence.recent_spans)):
        if breach := _breach(lift, guardrail):
            return GuardrailState(**dict(lift), state="breached", verdict=f"The policy {breach.format(quoted(name))}.")
    if whole.value is None:
        return _unmeasured(name, config, whole.outcomes)
    if not evidence.whole.is_reported:
        verdict = f"No decision that the guardrail counts has reported {quoted(name)}. Send it, even if it is 0."
        return GuardrailState(outcomes=whole.outcomes, verdict=verdict)
    ripe, within = evidence.ripe, f"The policy moves {quoted(name)} by {whole.low:+.3g} to {whole.high:+.3g} an outcome"
    if not _is_within(whole, guardrail):
        return GuardrailState(**dict(whole), verdict=f"{within}, which does not yet rule out a breach.")
    if not (ripe and ripe.is_reported and _is_within(_measured(ripe, config), guardrail)):
        return GuardrailState(**dict(whole), verdict=f"{within} so far, but more may come while windows are open.")
    return GuardrailState(**dict(whole), state="safe", verdict=f"{within}, which is within its guardrail.")


def _measured(span: Span, config: BanditConfig) -> Evidence:
    lift = lift_in_own_units(span.sums, config).baseline
    if lift.value is None or lift.low is None or lift.high is None:
        return Evidence(outcomes=lift.outcomes)
    wider = _widening(span.number)
    low, high = (lift.value + wider * (edge - lift.value) for edge in (lift.low, lift.high))
    return Evidence(value=lift.value, low=low, high=high, outcomes=lift.outcomes)


def _widening(number: int) -> float:
    """Recent span k gets 1 / (k (k + 1)) of the error rate, so that all of them together err no more than one.

    A margin grows about as the root of the logarithm of one over the error rate.
    """
    return math.sqrt(1 - math.log(number * (number + 1)) / math.log(ERROR_RATE)) if number else 1.0


def _breach(lift: Evidence, guardrail: Guardrail) -> str | None:
    """In words, with a place for the metric's name."""
    if lift.low is None or lift.high is None:
        return None
    if guardrail.max_rise is not None and lift.low > guardrail.max_rise:
        verb, least, most, limit = "raises", lift.low, lift.high, guardrail.max_rise
    elif guardrail.max_fall is not None and -lift.high > guardrail.max_fall:
        verb, least, most, limit = "lowers", -lift.high, -lift.low, guardrail.max_fall
    else:
        return None
    return f"{verb} {{}} by {least:.3g} to {most:.3g} an outcome against the baseline, and the limit is {limit:g}"


def _is_within(lift: Evidence, guardrail: Guardrail) -> bool:
    if lift.low is None or lift.high is None:
        return False
    rise, fall = guardrail.max_rise, guardrail.max_fall
    return (rise is None or lift.high <= rise) and (fall is None or -lift.low <= fall)
