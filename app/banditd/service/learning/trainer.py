"""One bandit's engine, run against the store under a lease."""

import logging
import math
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress

import msgspec

from banditd.engine.bandit import Engine, ModelFailed
from banditd.engine.model.file import write_model
from banditd.engine.model.rehearsal import is_sound
from banditd.engine.report.ledger import Ledger
from banditd.engine.report.tally import Tally
from banditd.records.config import BanditConfig
from banditd.records.state import State, is_finite, pack
from banditd.service.learning.log_reader import LogReader, Rewound
from banditd.service.learning.retention import settled_before, with_milestone
from banditd.service.learning.status import Status, next_tallies, readings_of, status_of
from banditd.service.rollout.steering import Steering
from banditd.service.settings import Settings
from banditd.service.snapshots.checkpoints import Checkpoints, unrecoverable
from banditd.service.snapshots.saved_models import SavedModel, saved_models, write_saved
from banditd.store.base import ARM_SHARES, FEATURES_MARGIN_MS, LEDGER, RECOMMENDER, TALLY, BanditState, Full, Lease
from banditd.store.protocols import Store

log = logging.getLogger(__name__)

Clock = Callable[[], float]
_TICK_SECONDS = 0.1
_PUBLISH_SECONDS = 0.35
_CHECKPOINT_SECONDS_WHEN_FULL = 2.0
# A large model is published less often, so that it takes at most this share of the learner's time.
_PUBLISH_SHARE = 0.1
_SUMS_SHARE = 0.02


class Trainer:
    def __init__(self, store: Store, lease: Lease, state: BanditState, settings: Settings, clock: Clock) -> None:
        self.lease, self._store, self._settings, self._clock = lease, store, settings, clock
        self._checkpoints = Checkpoints(store, lease)
        self._log = LogReader(store, state.name)
        self.bandit = self._recover(state)
        self._published = status_of(state)
        self._steering = Steering(store, readings_of(self._published))
        self._trimmed = self._published.trimmed
        self._published_version = -1 if self._published.model_time else 0
        self._published_fit = 0  # So each trainer publishes once, which mends a damaged recommender.
        self._checkpointed = self.bandit.position
        self._milestones = self._checkpoints.milestones
        self._retention_ms = int(settings.retention_seconds * 1000)
        # Until the first trim here, one may be due at any moment.
        self._trim_at: int | None = state.now
        self._last_checkpoint = -math.inf
        self._last_tick = 0
        self._next_tick = self._next_publish = 0.0
        self._next_sums: dict[str, float] = {}
        self._published_changes: dict[str, int] = {}  # Both are by blob.
        self._next_checkpoint = self._clock() + settings.checkpoint_seconds
        self.last_event = self._clock()

    def _recover(self, state: BanditState) -> Engine:
        def fits_the_log(checkpoint: State) -> bool:
            position, logged_at = int(checkpoint["bandit"]["position"]), int(checkpoint["bandit"]["time"])
            return position < max(state.first, state.generation) or self._log.time_of(position) == logged_at

        if checkpoint := self._checkpoints.newest(fits_the_log):
            return Engine.from_checkpoint(checkpoint, self._log)
        (first_entry,) = self._store.log.fetch(state.name, [state.generation])
        if not first_entry:
            raise unrecoverable(state.name)
        return Engine(state.generation, BanditConfig.from_json(first_entry.body), self._log)

    def make_room(self) -> None:
        """The store is full, so trim without waiting for the next checkpoint."""
        self._next_checkpoint = min(self._next_checkpoint, self._last_checkpoint + _CHECKPOINT_SECONDS_WHEN_FULL)

    def advance(self, state: BanditState) -> bool:
        """Do a bounded piece of whatever is due. Says whether more is waiting."""
        bandit = self.bandit
        if state.position < max(bandit.position, self._last_tick):
            raise Rewound
        if bandit.position < state.position:
            self._read()
        if self._tick_is_due(state.now):
            self._last_tick = self._store.log.tick(self.lease)
            self._next_tick = self._clock() + _TICK_SECONDS
            self._read()
        self._steering.steer(bandit, state)
        try:
            if self._clock() >= self._next_checkpoint:
                self._checkpoint(state)
        finally:  # Checkpoints that keep failing must not hold back the model.
            if self._clock() >= self._next_publish:
                self._publish(state)
        return bandit.position < max(state.position, self._last_tick)

    def finish(self, state: BanditState) -> None:
        """Save all, and hand the bandit back."""
        self._checkpoint(state)
        self._next_sums.clear()
        self._publish(state)
        self._store.leases.renew(self.lease, release=True)

    def _tick_is_due(self, now: int) -> bool:
        if self.bandit.position < self._last_tick or self._clock() < self._next_tick:
            return False
        deadline = self.bandit.next_deadline
        return self.bandit.has_unlearned or (deadline is not None and deadline < now)

    def _read(self) -> None:
        entries = self._log.after(self.bandit.position, self.bandit.time)
        self.last_event = self._clock()
        try:
            self.bandit.apply(entries, lambda entry, reason: self._save(entry.position, entry.time, reason))
        except ModelFailed:
            log.exception("Learning failed for %s.", self.lease.name)
            self._roll_back()

    def _save(self, position: int, at: int, reason: str) -> None:
        model = self.bandit.model
        saved, data = SavedModel(position, at, model.version, reason), write_model(model, self.bandit.config)
        write_saved(self._store, self.lease, saved, data, self._settings.saved_models)

    def _save_if_due(self) -> None:
        bandit = self.bandit
        saved = [each for each in saved_models(self._store, self.lease.name) if not each.is_download]
        last_time, last_version = (saved[0].time, saved[0].model_version) if saved else (0, 0)
        if bandit.model.version > last_version and bandit.time - last_time >= 1000 * self._settings.save_model_seconds:
            self._save(bandit.position, bandit.time, "schedule")

    def _roll_back(self) -> None:
        """Replaying the log since the checkpoint would only break the model again."""
        log.error("The model of %s is unsound; going back to its last checkpoint's.", self.lease.name)
        self.bandit.roll_back(self._checkpoints.newest())

    def _publish(self, state: BanditState) -> None:
        bandit = self.bandit
        # While it replays the log after a restart, the learner is behind what it once published.
        if bandit.position < self._published.position:
            return
        self._publish_sums(TALLY, bandit.tally)
        self._publish_sums(LEDGER, bandit.ledger)
        fit, recommended = self._published_fit, self._published.recommended
        if bandit.recommended != fit:
            with suppress(Full):
                self._store.blobs.put(self.lease, RECOMMENDER, pack(bandit.tastes.recommender().state()))
                fit, recommended = bandit.recommended, max(state.now, recommended + 1)
        is_served = bandit.recommended == fit
        started, model = self._clock(), None
        if bandit.model.version != self._published_version:
            if not is_sound(bandit.model):
                self._roll_back()
            model = pack({"generation": bandit.generation, "model": bandit.model.state(full=False)})
        has_work = bandit.has_unlearned or not is_served or self._steering.owes_change
        wake_times = [bandit.next_deadline, self._trim_at, bandit.time if has_work else None]
        report, window_ms = self._published.report, bandit.config.feedback.window_ms
        if bandit.position != self._published.position:
            report = msgspec.Raw(msgspec.json.encode(bandit.monitor.summary(waiting=len(bandit.join))))
            self._store.blobs.put(self.lease, ARM_SHARES, msgspec.json.encode(bandit.monitor.arm_shares))
        status = Status(
            position=bandit.position,
            time=bandit.time,
            model_version=bandit.model.version,
            model_time=max(state.now, self._published.model_time + 1) if model else self._published.model_time,
            learned=bandit.learned,
            imported=bandit.imported,
            events=bandit.events,
            events_served=bandit.events_fitted if is_served else self._published.events_served,
            recommended=recommended,
            has_stale_tastes=bandit.tastes.is_stale or not is_served,
            further_slots=bandit.join.further_slots,
            expired=bandit.expired,
            unseen=bandit.unseen,
            skipped=bandit.skipped,
            reward_sum=bandit.reward_sum,
            rollbacks=bandit.rollbacks,
            clipped=bandit.clipped,
            retention_ms=self._retention_ms,
            committee=bandit.model.policy.committee() if model else self._published.committee,
            remembered=bandit.model.memory.size,
            made_under=bandit.model.made_under,
            retraining=bandit.retraining.progress(bandit.model) if bandit.retraining else None,
            experiment=bandit.model.contests.latest(),
            wake_at=min((at for at in wake_times if at is not None), default=None),
            trimmed=self._trimmed,
            report=report,
            tallies=next_tallies(state, self._published, window_ms),
            window_ms=window_ms,
            guardrails=msgspec.Raw(msgspec.json.encode(self._steering.readings)),
        )
        if status != self._published:
            self._store.leases.publish(self.lease, msgspec.json.encode(status), bandit.position, model)
            self._published, self._published_version = status, bandit.model.version
            self._published_fit = fit
            self._next_publish = started + max(_PUBLISH_SECONDS, (self._clock() - started) / _PUBLISH_SHARE)

    def _publish_sums(self, blob: str, sums: Tally | Ledger) -> None:
        started = self._clock()
        if sums.changes != self._published_changes.get(blob) and started >= self._next_sums.get(blob, 0.0):
            with suppress(Full):  # The model matters more.
                self._store.blobs.put(self.lease, blob, pack(sums.state(full=True)))
                self._published_changes[blob] = sums.changes
            self._next_sums[blob] = started + (self._clock() - started) / _SUMS_SHARE

    def _checkpoint(self, state: BanditState) -> None:
        bandit = self.bandit
        self._last_checkpoint = self._clock()
        self._next_checkpoint = self._last_checkpoint + self._settings.checkpoint_seconds
        self._milestones = with_milestone(self._milestones, (bandit.time, bandit.oldest_needed))
        trim_is_due = self._trim_at is None or self._trim_at <= state.now
        # The log is kept back to the older of two checkpoints, so freeing it may take one of an unchanged bandit.
        holds_log = trim_is_due and self._checkpoints.oldest_needed < bandit.oldest_needed
        try:
            if bandit.position != self._checkpointed or holds_log:
                if not is_finite(bandit.model.state(full=True)):
                    self._roll_back()
                self._checkpoints.write(bandit.checkpoint(), bandit.oldest_needed, self._milestones)
                self._checkpointed = bandit.position
                self._save_if_due()
        finally:
            self._trim(state)

    def _trim(self, state: BanditState) -> None:
        config, retention_ms = self.bandit.config, self._retention_ms
        window_ms = self.bandit.longest_window_since(state.now - retention_ms)
        if config.metrics and not config.rule.waits_for_window:  # A settled decision may still get another metric.
            retention_ms += window_ms
        cutoff = state.now - retention_ms
        unneeded = range(state.first, min(self._checkpoints.oldest_needed, self.bandit.oldest_needed))
        if (settled := settled_before(self._milestones, cutoff)) is None:
            # Before the first milestone, all that is known is that a decision settles within its window.
            cutoff -= window_ms
            settled = state.first + bisect_left(unneeded, cutoff, key=self._log.time_of)
        first = max(state.first, min(settled, unneeded.stop))
        if first > state.first:
            self._store.log.trim(self.lease, first, (self._log.time_of(first) or state.now) - FEATURES_MARGIN_MS)
            needed, last_outcome = self._trimmed
            # While the earlier pair holds, it serves a reader who has yet to poll for the newest outcome.
            if first > needed or last_outcome == self.bandit.last_outcome:
                self._trimmed = self.bandit.oldest_needed, self.bandit.last_outcome
            self._next_publish = 0.0
        # An idle bandit is woken once more, when all that it has logged is past retention.
        self._trim_at = self.bandit.time + retention_ms + 1 if first < self.bandit.oldest_needed else None
