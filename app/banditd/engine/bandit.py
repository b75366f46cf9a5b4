"""One generation of a bandit as a function of its log: the same entries always give the same state."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from banditd.engine.history.tastes import Tastes
from banditd.engine.joining.columns import Columns
from banditd.engine.joining.early import EarlyLooks
from banditd.engine.joining.join import Join, Settled
from banditd.engine.joining.joined import Archive, Ready, imported_outcomes, look_up, look_up_shown, outcomes_of
from banditd.engine.model.contests import Contests
from banditd.engine.model.file import read_model
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.engine.model.retraining import Retraining
from banditd.engine.monitor.monitor import Monitor
from banditd.engine.report import observations
from banditd.engine.report.ledger import Ledger
from banditd.engine.report.tally import Tally
from banditd.engine.rollout.watch import RolloutWatch
from banditd.estimators.repeats import Repeats
from banditd.policies.registry import policy_type
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.errors import Conflict, Invalid, NewerFormat
from banditd.records.events import Entry
from banditd.records.objective import PLAIN, PLAIN_OBJECTIVE, Metrics
from banditd.records.state import State, Stateful

log = logging.getLogger(__name__)

# Outcomes are learned at each tick, or sooner once this many wait. Both points are fixed by the log,
# not by how it was read, so a recovery trains on the very batches that a clean run does.
_BATCH = 256
_LONGEST_UPLOAD_MS = 600_000
_SHORTEST_REFIT_MS, _SIZE_A_MS, _QUIET_MS = 300, 100, 2000
_OF_HISTORY = "tastes", "events", "events_fitted", "recommended", "liked_at"


class ModelFailed(Exception):
    """The policy raised while it learned. The batch is used up, and the model may be half changed."""


@contextmanager
def _as_model_failure() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ModelFailed from error


class Engine(Stateful):
    training = (
        "position",
        "time",
        "learned_at",
        "learned",
        "last_outcome",
        "imported",
        "expired",
        "unseen",
        "skipped",
        "rollbacks",
        "clipped",
        "reward_sum",
        "interrupted",
        "earlier_window",
        "ready",
        "additions",
        "unrewarded",
        "filled_in",
        "early",
        "looks",
        "retrained_version",
        "imports",
        "model_parts",
        "join",
        "monitor",
        "rollout",
        "tally",
        "repeats",
        "deciding_since",
        "ledger",
        "model",
        *_OF_HISTORY,
    )

    def __init__(self, generation: int, config: BanditConfig, archive: Archive) -> None:
        """`generation` is the position of the entry that created or reset the bandit."""
        self.generation = generation
        self.config = config
        self.position = generation - 1
        self.time = self.learned_at = 0
        self.learned = self.imported = self.expired = self.unseen = self.skipped = self.rollbacks = 0
        self.reward_sum = 0.0
        self.last_outcome = 0
        """The key of the slot that last settled with something to learn."""
        self.clipped = 0
        """Outcomes whose combined rewards were outside the range. The store counts single rewards that are."""
        self.ready: list[Ready] = []
        """Joined and not yet learned."""
        self.additions: list[Ready] = []
        """Metrics that came after their slots had settled."""
        self.unrewarded: list[int] = []
        """The keys of seen slots that expired, and are not yet in the ledger."""
        self.filled_in: list[int] = []
        """The keys of those in `ready` whose reward nobody sent."""
        self.early: list[Ready] = []
        """Open slots that have been looked at, and not yet learned."""
        self.looks = EarlyLooks()
        self.retraining: Retraining | None = None
        self.retrained_version = 0
        """The first version of the model that the latest retraining gave."""
        self.interrupted = False
        """A fetch failed while these lists were being learned, so the rest of them comes first."""
        self.earlier_window = 0, 0
        """The longest window of earlier configurations, and the time until which it may still be open."""
        self.imports: list[int] = []
        """The positions of imported rows not yet learned."""
        self.model_parts: list[tuple[int, int]] = []
        """The position and time of each piece of a model that is still arriving."""
        self.deciding_since = 0
        """The position at which its contests began. Decisions before it were not drawn for them."""
        self.join = Join()
        self.rollout = RolloutWatch()
        self.monitor, self.tally, self.ledger = Monitor(), Tally(), Ledger()
        self.model = Model(config, seed=generation)
        self.tastes = Tastes()
        self.events = self.events_fitted = 0
        """All that it has read, and those that its fitted tastes include."""
        self.recommended = self.liked_at = 0
        """When it last refitted its tastes, and when the latest like came."""
        self._archive = archive
        self._take_config(config)
        self.monitor.reconfigured(config, config)

    @property
    def repeats(self) -> Repeats:
        return self.tally.repeats

    @property
    def has_unlearned(self) -> bool:
        return bool(self.ready or self.imports or self.additions or self.unrewarded or self.early or self.retraining)

    @property
    def next_deadline(self) -> int | None:
        """When the log's time alone will next give it something to do."""
        times = self.join.next_deadline, self.looks.next_time, self.refit_time, self.rollout.next_time
        return min((time for time in times if time is not None), default=None)

    @property
    def refit_time(self) -> int | None:
        """Large tastes are refitted seldom, so that it takes a small share of the time, but soon after an import."""
        tastes = self.tastes
        if not tastes.is_stale:
            return None
        due = self.recommended + tastes.is_fitted * max(_SHORTEST_REFIT_MS, tastes.size // _SIZE_A_MS)
        return min(due, self.liked_at + _QUIET_MS) if tastes.has_much_news else due

    def longest_window_since(self, time: int) -> int:
        """Of the decisions that were open at this time, or made later."""
        window_ms, until = self.earlier_window
        return max(self.config.feedback.window_ms, window_ms if time <= until else 0)

    @property
    def oldest_needed(self) -> int:
        """The log must keep this position and all after it for this state to go on."""
        waiting = [slot[0] for slot in (*self.ready, *self.early)] + [part[0] for part in self.model_parts]
        waiting += [key // events.MAX_SLOTS for key in self.unrewarded]
        return min([self.join.oldest or self.position + 1, *waiting, *self.imports])

    def apply(self, entries: Iterable[Entry], save_model: Callable[[Entry, str], None] = lambda *_: None) -> None:
        """If the archive fails, the state is still sound: apply the entries after `position` again.

        `save_model` is called, with the reason, at an entry that asks for the present model to be kept.
        """
        take, decided, may_be_full = self.join.take, self.monitor.decided, True
        for entry in entries:
            position, time, kind, link, _ = entry
            if kind == events.CONFIGURED and link != self.generation:
                return
            if may_be_full:
                self._learn_full_batch()
            if time != self.time:  # No entry makes anything fall due at its own time.
                self._pass_time(time)
            if kind == events.DECISION:
                take(entry)
                decided(entry, self.model.policy.reads_words)
                if self._learns_early:
                    self.looks.plan(position, time, link)
            elif kind in Join.KINDS:
                for settled in take(entry):
                    self._settle(settled)
                if kind != events.VOID:
                    self.monitor.heard(entry)
            else:
                self._apply_control(entry, save_model)
            self.position, self.time, may_be_full = position, time, kind != events.DECISION

    def _pass_time(self, now: int) -> None:
        while position := self.looks.next_due(now):
            self._look_early(position)
            self._learn_full_batch()
        while settled := self.join.close_next(now):
            self._settle(settled)
            self._learn_full_batch()

    def _apply_control(self, entry: Entry, save_model: Callable[[Entry, str], None]) -> None:
        if entry.kind == events.TICK:
            self._learn()
            self.rollout.ticked(entry.time)
            self._retrain(entry, save_model)
            if (due := self.refit_time) is not None and due < entry.time:
                self.tastes.refit()
                self.recommended = entry.time
                self._note_fitted()
            self.model_parts = [part for part in self.model_parts if entry.time - part[1] < _LONGEST_UPLOAD_MS]
        elif entry.kind == events.CONFIGURED:
            until = max(self.earlier_window[1], entry.time + self.config.feedback.window_ms)
            self.earlier_window = self.longest_window_since(entry.time), until
            self._reconfigure(BanditConfig.from_json(entry.body))
            self.join.await_metrics(self.config.rule.awaited)
            self.rollout.configured(self.config, entry.time)
        elif entry.kind == events.LIKED:
            self._take_likes(entry)
        elif entry.kind == events.IMPORTED:
            self.imports.append(entry.position)
        elif entry.kind == events.SAVE:
            self._learn()
            save_model(entry, "download")
        elif entry.kind == events.MODEL_PART:
            self.model_parts.append((entry.position, entry.time))
        elif entry.kind == events.MODEL:
            self._learn()
            self._replace_model(entry, save_model)
        elif entry.kind != events.ARMS:  # Each decision records what it needs of the arms.
            raise NewerFormat(f"Log entry {entry.position}", entry.kind, 1)

    def _take_likes(self, entry: Entry) -> None:
        try:
            liked = events.decode_liked(entry.body)
        except ValueError:
            log.error("Passed over the unreadable entry at position %d.", entry.position)
            return
        if self.tastes.add(liked):
            self.model.trust_signals_anew()
        self.monitor.events_reported(liked.metrics)
        self.events, self.liked_at = self.events + liked.events, entry.time
        self._note_fitted()

    def _note_fitted(self) -> None:
        if not self.tastes.is_stale:
            self.events_fitted = self.events

    def _take_config(self, config: BanditConfig) -> None:
        self.config, self._silence = config, config.rule.on_silence
        self._learns_early = self._silence is not None and policy_type(config.policy.name).learns_early
        self.join.takes_additions = bool(config.metrics)
        self.tally.keep_metrics(config.metrics if config.objective == PLAIN_OBJECTIVE else [PLAIN, *config.metrics])

    def _reconfigure(self, config: BanditConfig) -> None:
        self.monitor.reconfigured(self.config, config)
        if config.objective != self.config.objective:
            self.tally.take_objective(config.objective)
        if config.goal != self.config.goal:
            self._restart_contests()
        self._take_config(config)
        self.model.memory.keep_metrics(config.metrics)
        if self.model.fits(config):
            self.retraining = None
        elif not (self.retraining and self.retraining.model.fits(config)):
            self.retraining = Retraining(Model(config, self.generation))

    def _retrain(self, tick: Entry, save_model: Callable[[Entry, str], None]) -> None:
        if not self.retraining:
            return
        with _as_model_failure():
            has_caught_up = self.retraining.advance(self.model, self._silence)
        if has_caught_up:
            save_model(tick, "before retraining")
            self._take_model(self.retraining.model)

    def _take_model(self, model: Model) -> None:
        model.version = self.model.version + 1
        if self.retraining:
            self.retrained_version = model.version
        self.model, self.retraining = model, None
        self.looks.taught.clear()
        self._restart_contests()

    def _restart_contests(self) -> None:
        if self.model.contests:
            self.model.contests = Contests()
            self.model.version += 1
        self.deciding_since = self.position
        self.tally.take_proven([])

    def _settle(self, settled: Settled) -> None:
        position, slot, reward, _, metrics, is_addition, is_filled_in = settled
        if is_addition:
            self.additions.append((position, slot, 0.0, self._kept(metrics)))
            return
        self.monitor.settled(settled)
        if reward is not None:
            self.last_outcome = position * events.MAX_SLOTS + slot
            self.ready.append((position, slot, reward, metrics and self._kept(metrics)))
            if is_filled_in:
                self.filled_in.append(self.last_outcome)
            return
        self.looks.taught.pop(settled.key, None)
        if settled.seen:
            self.expired += 1
            self.unrewarded.append(settled.key)
        else:
            self.unseen += 1

    def _kept(self, metrics: Metrics | None) -> Metrics | None:
        """Without any that has been taken off the bandit's list."""
        names = self.config.metrics
        return metrics and {name: value for name, value in metrics.items() if name == PLAIN or name in names}

    def _look_early(self, position: int) -> None:
        for slot in self.join.so_far(position):
            if slot.reward is not None:
                self.early.append((position, slot.slot, slot.reward, slot.metrics))

    def _learn_full_batch(self) -> None:
        if self.interrupted or len(self.ready) + len(self.imports) + len(self.early) + len(self.additions) >= _BATCH:
            self._learn()
        elif len(self.unrewarded) >= _BATCH:
            self._count_unrewarded()

    def _count_unrewarded(self) -> None:
        if shown := look_up_shown(self.unrewarded, self._archive):
            self.ledger.add_unrewarded(shown, self.time, self.config.timezone)
        self.unrewarded = []

    def _learn(self) -> None:
        """Each batch is fetched whole before it is learned, so a retry after a failed fetch finds the same one."""
        self.interrupted = True
        if self.unrewarded:
            self._count_unrewarded()
        while self.imports:
            outcomes, units, count = imported_outcomes(self.imports, self._archive)
            del self.imports[:count]
            self.imported += count
            # Imported rows arrive far faster than they happened, so the time between them must not limit training.
            if self.config.objective != PLAIN_OBJECTIVE or any(each.metrics is not None for each in outcomes):
                outcomes = [each.under(self.config.objective, self._silence) for each in outcomes]
            self.tally.add(observations.imported(outcomes, units, self.time, self.config.reward_range))
            self._train(outcomes, count, None)
        while self.early:
            self._learn_early()
        while self.ready:
            joined, count = look_up(self.ready, self._archive, self.config.objective)
            outcomes = outcomes_of(joined, self._archive, self.retrained_version)
            del self.ready[:count]
            elapsed, self.learned_at = (self.time - self.learned_at) / 1000, self.time
            if joined:
                self._count(Columns.of(joined), outcomes)
                self.ledger.add(joined, set(self.filled_in), self.time, self.config)
            changes = self._changes_noticed
            self._train(outcomes, count, elapsed)
            if self._changes_noticed > changes:
                self.monitor.world_changed(self.time)
        self.filled_in = []
        while self.additions:
            self._add_later_metrics()
        self.interrupted = False

    def _count(self, batch: Columns, outcomes: list[Outcome]) -> None:
        self.clipped += sum(map(self.config.clips, batch.totals.tolist()))
        self.monitor.joined(batch, self.config.reward_range, self.time)
        self.rollout.joined(batch)
        self.monitor.played(outcomes, self.time)
        if self.config.history:
            self.tastes.observe(outcomes)
        self.tally.add(observed := observations.observed(batch, outcomes, self.config.reward_range))
        if self.config.goal == "decide":
            is_current = np.array([each.key // events.MAX_SLOTS > self.deciding_since for each in outcomes])
            self.model.contests.add(observed.drawn(is_current), self.config)
            self.tally.take_proven(self.model.contests.winners)

    def _learn_early(self) -> None:
        joined, count = look_up(self.early, self._archive, self.model.objective)
        outcomes = outcomes_of(joined, self._archive)
        del self.early[:count]
        if outcomes and self.model.policy.learns_early:
            self.looks.taught.update((outcome.key, outcome.reward) for outcome in outcomes)
            with _as_model_failure():
                self.model.learn_early(outcomes)

    def _add_later_metrics(self) -> None:
        joined, count = look_up(self.additions, self._archive)
        outcomes = outcomes_of(joined, self._archive)
        later: dict[int, Metrics] = {}
        for position, slot, _, metrics in self.additions[:count]:
            later.setdefault(position * events.MAX_SLOTS + slot, {}).update(metrics or {})
        del self.additions[:count]
        if joined:
            batch = Columns.of(joined)
            self.monitor.amended(batch)
            self.rollout.amended(batch)
            self.tally.add(observations.amendments(batch, outcomes), amends=True)
            self.ledger.add(joined, (), self.time, self.config, amends=True)
        for model in (self.model, *([self.retraining.model] if self.retraining else [])):
            model.memory.amend(later)

    @property
    def _changes_noticed(self) -> int:
        """By a policy that looks for changes in the world."""
        return getattr(self.model.policy, "changes", 0)

    def _train(self, outcomes: list[Outcome], wanted: int, elapsed: float | None) -> None:
        self.skipped += wanted - len(outcomes)
        self.learned += len(outcomes)
        lowest, highest = self.config.reward_range
        self.reward_sum += float(np.clip([outcome.reward for outcome in outcomes], lowest, highest).sum())
        if self.retraining:
            outcomes = [outcome.under(self.model.objective, self._silence) for outcome in outcomes]
        if taught := self.looks.taught:
            outcomes = [outcome._replace(early_reward=taught.pop(outcome.key, None)) for outcome in outcomes]
        if outcomes:
            with _as_model_failure():
                self.model.learn(outcomes, elapsed, self._silence or 0.0)

    def _replace_model(self, entry: Entry, save_model: Callable[[Entry, str], None]) -> None:
        try:
            change = events.decode_model_change(entry.body)
            parts = self._archive.entries(change.parts)
            model = read_model(b"".join(part.body for part in parts if part), self.config)
        except (ValueError, Invalid, Conflict):
            log.error("Passed over the unreadable model at position %d.", entry.position)
            return
        if change.reason == "upload":
            save_model(entry, "before upload")
        self._take_model(model)
        self.model_parts = [part for part in self.model_parts if part[0] not in change.parts]

    def roll_back(self, checkpoint: State | None) -> None:
        """Take the model of a checkpoint, or a blank one. What was learned since then counts as skipped."""
        saved = checkpoint["bandit"] if checkpoint else {}
        self._take_model(_model_in(checkpoint) if checkpoint else Model(self.config, self.generation))
        self._reconfigure(self.config)
        self.skipped += self.learned - saved.get("learned", 0)
        self.learned, self.reward_sum = saved.get("learned", 0), saved.get("reward_sum", 0.0)
        self.rollbacks += 1

    def checkpoint(self) -> State:
        state = self.state(full=True)
        if not (self.liked_at or self.tastes.ids):
            state = {name: part for name, part in state.items() if name not in _OF_HISTORY}
        return {
            "generation": self.generation,
            "config": self.config.model_dump(),
            "bandit": state,
            "retraining": self.retraining and self.retraining.state(),
        }

    @classmethod
    def from_checkpoint(cls, checkpoint: State, archive: Archive) -> "Engine":
        bandit = cls(checkpoint["generation"], BanditConfig.from_fields(checkpoint["config"]), archive)
        bandit.restore({name: saved for name, saved in checkpoint["bandit"].items() if name != "model"})
        bandit.model = _model_in(checkpoint)
        if "repeats" not in checkpoint["bandit"]:
            bandit.tally.repeats = Repeats(len(bandit.tally.metrics))
        if "ledger" not in checkpoint["bandit"]:
            bandit.ledger.began = bandit.time
        if retraining := checkpoint.get("retraining"):
            bandit.retraining = Retraining.restored(retraining, bandit.config, bandit.generation)
        return bandit


def _model_in(checkpoint: State) -> Model:
    config = BanditConfig.from_fields(checkpoint["config"])
    return Model.restored(checkpoint["bandit"]["model"], config, checkpoint["generation"])
