"""Follows a bandit's log, and sums it up in bounded memory."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from banditd.engine.joining.columns import Columns
from banditd.engine.joining.join import Settled
from banditd.engine.joining.joined import context_of
from banditd.engine.model.outcome import Outcome
from banditd.engine.monitor.arm_watch import ArmShares, ArmWatch
from banditd.engine.monitor.feature_watch import FeatureWatch
from banditd.engine.monitor.lifts import Lifts, LiftsByMetric, MetricLifts, comparisons_of
from banditd.engine.monitor.reward_watch import FallDetector, SilenceWatch, SuccessRun
from banditd.engine.monitor.timeline import Point, Timeline
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.objective import PLAIN
from banditd.records.state import State, Stateful

# The monitor inspects only as many decisions as a token bucket allows. Inspecting one costs `_CREDIT_A_SAMPLE`, and
# one more for each feature. Decisions and milliseconds fill the bucket. So all of light traffic is inspected, and
# heavy traffic is sampled.
_MOST_CREDIT = 20_000.0
_CREDIT_A_DECISION = 0.25
_CREDIT_A_MS = 2
_CREDIT_A_SAMPLE = 16
_FALL_HORIZONS = (64, 1024, 16_384)
_ARM_PLAYS = 2000
_COUNTED_ARMS = 200
_SHOWN_ARMS = 10
_SHOWN_FEATURES = 5
_RECENT_SAMPLES = 50
_OUTCOMES_TO_ADAPT = 2000
_FEWEST_UNCONFIRMED = 20
_RECENT_REQUESTS = 200
# A policy's own detector compares stretches of up to 8,192 outcomes, and may take a few of them to fire.
_OUTCOMES_TO_SETTLE = 32_768
_NOTABLE_SHARE = 0.05  # Of the rewarded outcomes.


class Summary(msgspec.Struct, omit_defaults=True):
    lifts: Lifts = msgspec.field(default_factory=Lifts)
    by_metric: LiftsByMetric = msgspec.field(default_factory=LiftsByMetric)
    worth: MetricLifts | None = None
    timeline: list[Point] = []
    arm_shares: dict[str, float] = {}
    rewarded: int = 0
    """Outcomes whose reward is not that of silence."""
    only_successes: bool = False
    unmatched_successes: int = 0
    """Those from when only successes came and silence was ignored, while they are still a notable share."""
    ids: list[str] = []
    quoted_numbers: list[str] = []
    quoted_arm_numbers: list[str] = []
    has_arm_features: bool = False
    never_activated: tuple[int, int] | None = None
    """Deferred slots that counted, and slots that did not, if there are many of both since the last activation."""
    silent_run: int = 0
    """Outcomes that have closed in silence since the last reward, if chance cannot explain so many."""
    changed_at: int = 0
    """When the world changed, if the policy has seen few outcomes since."""
    showings: int = 0
    reported: dict[str, int] = {}
    """Seen slots that have settled, and how many values of each metric have come."""
    forced_share: float = 0.0
    """Of recent requests, once there are enough of them."""


class _Sums(msgspec.Struct):
    lifts: Lifts = msgspec.field(default_factory=Lifts)
    by_metric: LiftsByMetric = msgspec.field(default_factory=LiftsByMetric)
    worth: MetricLifts | None = None
    """From the first decision that had a value or a cost."""
    arms: ArmWatch = msgspec.field(default_factory=ArmWatch)
    timeline: Timeline = msgspec.field(default_factory=Timeline)
    contexts: FeatureWatch = msgspec.field(default_factory=FeatureWatch)
    arm_features: FeatureWatch = msgspec.field(default_factory=FeatureWatch)
    run: SuccessRun = msgspec.field(default_factory=SuccessRun)
    falls: list[FallDetector] = msgspec.field(default_factory=lambda: list(map(FallDetector, _FALL_HORIZONS)))
    plays: dict[str, float] = {}
    all_plays: float = 0.0
    credit: float = _MOST_CREDIT
    credited_at: int = 0
    rewarded: int = 0
    samples_since_arm_features: int = _RECENT_SAMPLES
    changed_at: int = 0
    since_change: int = 0
    silence: SilenceWatch = msgspec.field(default_factory=SilenceWatch)
    counted_since_activation: int = 0
    unseen_since_activation: int = 0
    showings: int = 0
    reported: dict[str, int] = {}
    requests: float = 0.0
    forced: float = 0.0
    unmatched_successes: int = 0
    awaits_silence: bool = False
    """Silence has a new worth, and no outcome has closed in it yet. Until one does, only earlier successes come."""
    unsettled: int = 0
    """For this many more outcomes, a change that the policy notices is put down to that new worth."""


def _metric_of(reward: bytes) -> str:
    try:
        return events.decode_reward(reward).metric
    except ValueError:  # The join reports it.
        return PLAIN


class Monitor(Stateful):
    def __init__(self) -> None:
        self._sums = _Sums()

    def decided(self, entry: events.Entry, reads_words: bool = False) -> None:
        """Requests are sampled as they come, so that a fault in them shows before any reward does."""
        sums = self._sums
        if not self._has_credit(entry.time):
            return
        try:
            decision = events.decode_decision(entry.body)
            played = [str(decision.arms[slot.arm]) for slot in decision.slots]
        except (ValueError, LookupError):  # The join reports it.
            return
        context = context_of(decision)
        sums.credit -= _CREDIT_A_SAMPLE + len(context.keys) + len(decision.arms) // 2 + len(entry.body) // 1024
        sums.contexts.add(context, reads_words)
        sums.samples_since_arm_features = 0 if decision.arm_features else sums.samples_since_arm_features + 1
        if not (decision.by_baseline or decision.repeat):
            sums.arms.add(decision)
        if not decision.repeat:
            kept = 0.5 if sums.requests >= _RECENT_REQUESTS else 1.0
            sums.requests, sums.forced = kept * sums.requests + 1, kept * sums.forced + decision.forced
        for arm in played:
            sums.plays[arm] = sums.plays.get(arm, 0.0) + 1
        sums.all_plays += len(played)
        if sums.all_plays > _ARM_PLAYS:
            sums.plays = {arm: plays / 2 for arm, plays in Counter(sums.plays).most_common(_COUNTED_ARMS)}
            sums.all_plays /= 2

    def _has_credit(self, time: int) -> bool:
        sums = self._sums
        credit = sums.credit + _CREDIT_A_DECISION
        if time > sums.credited_at:
            credit, sums.credited_at = credit + _CREDIT_A_MS * (time - sums.credited_at), time
        sums.credit = credit if credit < _MOST_CREDIT else _MOST_CREDIT
        return sums.credit > 0

    def joined(self, batch: Columns, reward_range: Sequence[float], now: int) -> None:
        sums, (lowest, highest), comparisons = self._sums, reward_range, comparisons_of(batch)
        rewards = batch.reward.clip(lowest, highest)
        scaled = (rewards - lowest) / (highest - lowest)
        sums.lifts.add(batch, comparisons, scaled)
        sums.by_metric.add(batch, comparisons)
        if (worth := batch.worth(rewards)) is not None:
            start = 0 if sums.worth else int(np.isnan(worth).argmin())
            worth = np.where(np.isnan(worth), rewards * (np.arange(len(worth)) >= start), worth)
            sums.worth = sums.worth or MetricLifts(Lifts())
            sums.worth.lifts.add(batch, comparisons, sums.worth.admit(worth), start)
        elif sums.worth:
            sums.worth.lifts.add(batch, comparisons, sums.worth.admit(rewards))
        on_a_side, ignores_silence = ~batch.forced, np.isnan(batch.silence)
        sums.timeline.add(batch.time[on_a_side], rewards[on_a_side], batch.by_baseline[on_a_side])
        sums.rewarded += int((batch.reward != batch.silence).sum())
        sums.counted_since_activation += int(batch.deferred.sum())
        sums.run.add(rewards[ignores_silence], ((scaled > 0) & (rewards != 0))[ignores_silence])
        sums.since_change += len(rewards)
        if sums.unmatched_successes:  # Decisions that were open at the change still go by the earlier rule.
            sums.unmatched_successes += int((ignores_silence & (scaled > 0)).sum())
        sums.awaits_silence &= not (batch.reward == batch.silence).any()
        if sums.awaits_silence:
            return
        sums.unsettled = max(sums.unsettled - len(rewards), 0)
        of_policy = scaled[~batch.by_baseline]
        if len(of_policy) and sum(detector.fell(of_policy) for detector in sums.falls):
            sums.changed_at, sums.since_change = now, 0

    def amended(self, additions: Columns) -> None:
        self._sums.by_metric.amend(additions, comparisons_of(additions))

    def played(self, outcomes: Sequence[Outcome], now: int) -> None:
        sums = self._sums
        for outcome in outcomes:
            if (outcome.arm_features.keys or sums.arm_features.features) and self._has_credit(now):
                sums.credit -= _CREDIT_A_SAMPLE + len(outcome.arm_features.keys)
                sums.arm_features.add(outcome.arm_features)

    def settled(self, settled: Settled) -> None:
        if settled.seen:
            self._sums.showings += 1
            self._sums.run.expired += settled.reward is None
            self._sums.silence.settled(settled.position)
        else:
            self._sums.unseen_since_activation += 1

    def heard(self, entry: events.Entry) -> None:
        """Takes a reward or an activation."""
        if entry.kind == events.REWARD:
            self._sums.silence.rewarded(entry.position)
            reported, metric = self._sums.reported, _metric_of(entry.body)
            reported[metric] = reported.get(metric, 0) + 1
        else:
            self._sums.counted_since_activation = self._sums.unseen_since_activation = 0

    def events_reported(self, metrics: list[str]) -> None:
        """They count once, since many events are no sign that a reward's metric is overdue."""
        for metric in metrics:
            self._sums.reported.setdefault(metric, 1)

    def reconfigured(self, before: BanditConfig, after: BanditConfig) -> None:
        sums = self._sums
        sums.by_metric.keep(after.metrics, sums.lifts, before.reward_range)
        kept = {PLAIN, *after.metrics, *(cap.of for cap in after.caps)}
        sums.reported = {name: count for name, count in sums.reported.items() if name in kept}
        if before.rollout != after.rollout:
            sums.requests = sums.forced = 0.0
        if before.feedback.on_silence != after.feedback.on_silence:
            self._take_silence(after.rule.on_silence)
        if before.objective != after.objective:
            sums.lifts, sums.timeline, sums.run = Lifts(), Timeline(), SuccessRun()
            sums.worth, sums.unmatched_successes = None, 0
        elif before.reward_range != after.reward_range:
            (lowest, highest), (new_lowest, new_highest) = before.reward_range, after.reward_range
            span, is_wider = new_highest - new_lowest, new_lowest <= lowest and highest <= new_highest
            sums.lifts = (
                sums.lifts.mapped((lowest - new_lowest) / span, (highest - lowest) / span) if is_wider else Lifts()
            )
        else:
            return
        sums.falls = list(map(FallDetector, _FALL_HORIZONS))

    def _take_silence(self, worth: float | None) -> None:
        """The level of the rewards moves with it, though the world has not changed."""
        sums = self._sums
        if sums.run.lacks_failures:
            sums.unmatched_successes += sums.run.successes
        sums.run, sums.falls = SuccessRun(), list(map(FallDetector, _FALL_HORIZONS))
        sums.awaits_silence, sums.unsettled = worth is not None, _OUTCOMES_TO_SETTLE

    def world_changed(self, now: int) -> None:
        """As the policy sees it."""
        if not self._sums.unsettled:
            self._sums.changed_at, self._sums.since_change = now, 0

    @property
    def arm_shares(self) -> ArmShares:
        return self._sums.arms.counts

    def summary(self, waiting: int) -> Summary:
        """`waiting` is the number of open slots."""
        sums = self._sums
        most_played = Counter(sums.plays).most_common(_SHOWN_ARMS)
        unconfirmed = sums.counted_since_activation, sums.unseen_since_activation
        unmatched = sums.unmatched_successes
        return Summary(
            lifts=sums.lifts,
            by_metric=sums.by_metric,
            worth=sums.worth,
            timeline=sums.timeline.points(),
            arm_shares={arm: round(plays / sums.all_plays, 4) for arm, plays in most_played},
            rewarded=sums.rewarded,
            only_successes=sums.run.hides_failures(waiting),
            unmatched_successes=unmatched if unmatched >= _NOTABLE_SHARE * sums.rewarded else 0,
            ids=sums.contexts.ids()[:_SHOWN_FEATURES],
            quoted_numbers=sums.contexts.quoted_numbers()[:_SHOWN_FEATURES],
            quoted_arm_numbers=sums.arm_features.quoted_numbers()[:_SHOWN_FEATURES],
            has_arm_features=sums.samples_since_arm_features < _RECENT_SAMPLES,
            never_activated=unconfirmed if min(unconfirmed) >= _FEWEST_UNCONFIRMED else None,
            silent_run=sums.silence.run if sums.silence.has_stopped else 0,
            changed_at=sums.changed_at if sums.since_change < _OUTCOMES_TO_ADAPT else 0,
            showings=sums.showings,
            reported=sums.reported,
            forced_share=round(sums.forced / sums.requests, 2) if sums.requests >= _RECENT_SAMPLES else 0.0,
        )

    def state(self, *, full: bool) -> State:
        return {"sums": msgspec.to_builtins(self._sums, str_keys=True)}

    def restore(self, state: State) -> None:
        self._sums = msgspec.convert(state["sums"], _Sums, str_keys=True)
