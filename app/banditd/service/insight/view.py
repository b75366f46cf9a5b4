"""A bandit as GET /bandits/{name} shows it."""

from datetime import datetime
from typing import NamedTuple

import msgspec
from pydantic import Field, computed_field

from banditd.engine.catalogue.catalogue import LARGE, Catalogue
from banditd.engine.monitor.monitor import Summary
from banditd.engine.monitor.timeline import Point
from banditd.records.arms import Listed
from banditd.records.config import MODEL_SETTINGS, BanditConfig
from banditd.records.fields import Record
from banditd.records.report import Experiment
from banditd.records.rollout import Direction
from banditd.service.admin.bandits import config_of, differences
from banditd.service.insight.arms import findings_of_rules, without_paused
from banditd.service.insight.findings import (
    Finding,
    findings_of,
    findings_of_caps,
    findings_of_metrics,
    findings_of_refusals,
)
from banditd.service.insight.lift import Comparisons, lift_in_own_units, lift_of
from banditd.service.insight.stats import Stats, stats_of
from banditd.service.learning.status import Status, lag_seconds, readings_of, status_with_lag, summary_of
from banditd.service.rollout.findings import findings_of_guardrails
from banditd.service.rollout.readings import GuardrailState
from banditd.store.base import BanditState
from banditd.store.protocols import Store


class RewardPoint(Record):
    """The rewards of the decisions made in one span of time."""

    time: datetime
    """The start of the span."""
    outcomes: int
    """The outcomes of both sides."""
    policy: float | None
    """The mean reward on the policy's side, after clipping."""
    baseline: float | None
    """The same on the baseline's side."""
    policy_outcomes: int
    """The outcomes on the policy's side."""
    baseline_outcomes: int
    """The outcomes on the baseline's side."""
    deviation: float | None
    """The standard deviation of single rewards, over both sides."""


class Activity(Record):
    """A bandit's recent traffic and learning."""

    reward_over_time: list[RewardPoint]
    """Up to 60 spans. They widen from a second to 4.5 hours, so they cover the last 11 days at most."""
    arm_shares: dict[str, float]
    """The ten most played arms' shares of recent decisions."""
    rewarded_share: float | None
    """The share of slots that got a reward, even one of 0. Under `sum` or `max`, only closed windows count."""
    learner_lag_seconds: float
    """The age of the oldest log entry that the learner has yet to read."""
    model_age_seconds: float | None
    """Time since the serving model was published. It grows on an idle bandit too."""


class Retraining(Record):
    """The progress of a new model, which learns the remembered outcomes while the old one serves."""

    done: int
    """The outcomes that it has learned."""
    total: int
    """The outcomes that it has to learn in all."""


class BanditView(BanditConfig):
    arms: list[Listed] | None = Field(...)  # type: ignore[assignment]
    """The bandit's arms, or null if there are more than 1,000. `GET /bandits/{name}/arms` lists any number."""
    arm_count: int
    """How many arms it lists."""
    name: str
    """The bandit's name."""
    model_version: int
    """Its latest published model."""
    stats: Stats
    """Its counts of decisions, rewards and outcomes."""
    committee: dict[str, float]
    """Each member's weight, where the policy is a committee of models."""
    learner_error: str | None
    """Why learning has stopped, or null."""
    findings: list[Finding]
    """What looks wrong. A healthy bandit has none."""
    lift: Comparisons
    """How much more the policy earns than the alternatives, after clipping."""
    lift_by_metric: dict[str, Comparisons]
    """The lift of each metric, unclipped. It is empty while the bandit has only the plain reward."""
    lift_in_worth: Comparisons | None
    """The lift in value times reward, less cost. It is null while no arm has had a value or a cost."""
    guardrail_states: dict[str, GuardrailState]
    """The state of each guardrail, by its metric."""
    experiment: Experiment | None
    """Under the goal `decide`: the test of the arms that the latest outcome had on offer. Otherwise null."""
    retraining: Retraining | None
    """Set while a new model trains after `?retrain=true`."""
    activity: Activity
    """Its rewards over time, its arms' shares, and how far the learner is behind."""
    history_pending: bool
    """Whether the recommendations still lack something that has been logged. Steady traffic keeps it true."""
    events_served: int
    """How many of `stats.events` the recommendations include."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def directions(self) -> dict[str, Direction]:
        """Which way each metric is good, by the objective and the guardrails. An absent one has no known direction."""
        return super().directions


class BanditList(Record):
    bandits: list[BanditView]
    """The bandits that the key may use."""
    unreadable: dict[str, str]
    """The reason for each bandit that cannot be shown, as when a later release has configured it."""


def describe(store: Store, state: BanditState, catalogue: Catalogue, now: int) -> BanditView:
    status, stored = status_with_lag(store, state), config_of(state)
    config, summary, guardrail_states = stored.as_served(), summary_of(status), readings_of(status).under(stored)
    of_guardrails = findings_of_guardrails(state.name, config, guardrail_states)
    findings = [Finding(code=code, message=text) for code, text in of_guardrails]
    findings += findings_of(state, status, summary, config, store.bandits.fullness(state.name))
    of_rules = (
        *findings_of_refusals(store, state),
        *findings_of_rules(store, state.name, catalogue, now),
        *findings_of_metrics(summary, config, catalogue, now),
        *findings_of_caps(config, catalogue),
    )
    findings += [Finding(code=code, message=text) for code, text in of_rules]
    summary.arm_shares = without_paused(summary.arm_shares, catalogue)
    fields = dict(stored)
    if state.edited:
        fields["arms"] = [item.arm for item in catalogue] if len(catalogue) <= LARGE else None
    return BanditView(
        **fields,
        arm_count=len(catalogue),
        name=state.name,
        model_version=status.model_version,
        stats=stats_of(state, status),
        committee=status.committee,
        learner_error=status.error,
        findings=findings,
        lift=lift_of(summary.lifts, config),
        lift_by_metric={
            name: lift_in_own_units(own, config, is_earned=config.directions.get(name) == "up")
            for name, own in summary.by_metric.metrics.items()
        },
        lift_in_worth=lift_in_own_units(summary.worth, config) if summary.worth else None,
        guardrail_states=guardrail_states,
        experiment=status.experiment if config.goal == "decide" else None,
        retraining=_retraining(state, status, config),
        activity=_activity(state, status, summary, config),
        history_pending=config.history and (status.has_stale_tastes or status.unread_since is not None),
        events_served=status.events_served,
    )


def _retraining(state: BanditState, status: Status, config: BanditConfig) -> Retraining | None:
    """It shows from the moment of the change, before the learner has read of it."""
    done, total = status.retraining or (0, status.remembered)
    if status.position < state.revision and state.revision != state.generation and status.made_under:
        is_due = bool(differences(config.under(status.made_under), config, MODEL_SETTINGS))
        return Retraining(done=done, total=total) if is_due else None
    return Retraining(done=done, total=total) if status.retraining else None


class Rollout(msgspec.Struct):
    """The part of a configuration that metrics show."""

    rollout: float = 1.0
    stopped: dict[str, object] | None = None
    guardrails: dict[str, object] = {}


class Progress(NamedTuple):
    """How far learning has come. It needs no configuration, so it is known for an unreadable bandit too."""

    name: str
    status: Status
    pending: int
    unread_events: int
    lag_seconds: float
    model_age_seconds: float | None
    store_is_full: bool
    clock_lead_seconds: float
    rollout: Rollout
    breaches: dict[str, bool]
    """For each guardrail."""


def progress_of(store: Store, state: BanditState) -> Progress:
    status = status_with_lag(store, state)
    pending, unread = stats_of(state, status).pending, state.position - status.position
    ages, is_full = (lag_seconds(state, status), _model_age(state, status)), bool(store.bandits.fullness(state.name))
    rollout, states = _rollout_of(state), readings_of(status).states
    breaches = {name: states.get(name, {}).get("state") == "breached" for name in rollout.guardrails}
    return Progress(state.name, status, pending, unread, *ages, is_full, state.clock.lead / 1000, rollout, breaches)


def _rollout_of(state: BanditState) -> Rollout:
    try:
        return msgspec.json.decode(state.config, type=Rollout)
    except ValueError:
        return Rollout()


def _model_age(state: BanditState, status: Status) -> float | None:
    return max(state.now - status.model_time, 0) / 1000 if status.model_time else None


def _reward_point(point: Point, state: BanditState) -> RewardPoint:
    sides = [point.policy, point.baseline]
    of_baseline = point.baseline_outcomes
    if of_baseline is None:  # Only until a learner next publishes, the outcomes are taken as split evenly.
        of_baseline = 0 if point.baseline is None else point.outcomes // (2 - sides.count(None))
    return RewardPoint(
        time=state.clock.as_datetime(point.start),
        outcomes=point.outcomes,
        policy=point.policy,
        baseline=point.baseline,
        policy_outcomes=point.outcomes - of_baseline,
        baseline_outcomes=of_baseline,
        deviation=point.deviation,
    )


def _activity(state: BanditState, status: Status, summary: Summary, config: BanditConfig) -> Activity:
    if config.feedback.aggregate == "first":
        rewarded, slots = state.rewards, state.decisions + status.further_slots - status.unseen
    else:  # One slot may get many rewards, so only those whose window has closed can be counted.
        rewarded, slots = summary.rewarded, sum((status.learned, status.skipped, status.expired, -status.imported))
    return Activity(
        reward_over_time=[_reward_point(point, state) for point in summary.timeline],
        arm_shares=summary.arm_shares,
        rewarded_share=min(rewarded / slots, 1.0) if slots > 0 else None,
        learner_lag_seconds=lag_seconds(state, status),
        model_age_seconds=_model_age(state, status),
    )
