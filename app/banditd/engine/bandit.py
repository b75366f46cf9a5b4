"""One generation of a bandit as a function of its log: the same entries always give the same state."""

import logging
from collections.abc import Callable, Iterable

from banditd.engine.joining.join import Join, Settled
from banditd.engine.joining.joined import Archive, imported_outcomes, look_up, outcomes_of
from banditd.engine.model.file import read_model
from banditd.engine.model.model import Model, Outcome
from banditd.engine.monitor.monitor import Monitor
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.errors import Conflict, Invalid, NewerFormat
from banditd.records.events import Entry
from banditd.records.state import State, Stateful

log = logging.getLogger(__name__)

# Outcomes are learned at each tick, or sooner once this many wait. Both points are fixed by the log,
# not by how it was read, so a recovery trains on the very batches that a clean run does.
_BATCH = 256
_LONGEST_UPLOAD_MS = 600_000


class ModelFailed(Exception):
    """The policy raised while it learned. The batch is used up, and the model may be half changed."""


class Engine(Stateful):
    training = (
        "position",
        "time",
        "learned_at",
        "learned",
        "imported",
        "expired",
        "unseen",
        "skipped",
        "rollbacks",
        "clipped",
        "reward_sum",
        "interrupted",
        "ready",
        "imports",
        "model_parts",
        "join",
        "monitor",
        "model",
    )

    def __init__(self, generation: int, config: BanditConfig, archive: Archive) -> None:
        """`generation` is the position of the entry that created or reset the bandit."""
        self.generation = generation
        self.config = config
        self.position = generation - 1
        self.time = self.learned_at = 0
        self.learned = self.imported = self.expired = self.unseen = self.skipped = self.rollbacks = 0
        self.reward_sum = 0.0
        self.clipped = 0
        """Outcomes whose combined rewards were outside the range. The store counts single rewards that are."""
        self.ready: list[tuple[int, int, float]] = []
        """Joined and not yet learned: each one's decision, slot and reward."""
        self.interrupted = False
        """A fetch failed while `ready` and `imports` were being learned, so the rest of them comes first."""
        self.imports: list[int] = []
        """The positions of imported rows not yet learned."""
        self.model_parts: list[tuple[int, int]] = []
        """The position and time of each piece of a model that is still arriving."""
        self.join = Join()
        self.monitor = Monitor()
        self.model = Model(config, seed=generation)
        self._archive = archive

    @property
    def has_unlearned(self) -> bool:
        return bool(self.ready or self.imports)

    @property
    def oldest_needed(self) -> int:
        """The log must keep this position and all after it for this state to go on."""
        waiting = [slot[0] for slot in self.ready] + [part[0] for part in self.model_parts]
        return min([self.join.oldest or self.position + 1, *waiting, *self.imports])

    def apply(self, entries: Iterable[Entry], save_model: Callable[[Entry, str], None] = lambda *_: None) -> None:
        """If the archive fails, the state is still sound: apply the entries after `position` again.

        `save_model` is called, with the reason, at an entry that asks for the present model to be kept.
        """
        for entry in entries:
            if entry.kind == events.CONFIGURED and entry.link != self.generation:
                return
            self._learn_full_batch()
            while settled := self.join.close_next(entry.time):
                self._settle(settled)
                self._learn_full_batch()
            if entry.kind in Join.KINDS:
                for settled in self.join.take(entry):
                    self._settle(settled)
                if entry.kind == events.DECISION:
                    self.monitor.decided(entry, self.model.policy.reads_words)
                elif entry.kind in (events.REWARD, events.ACTIVATION):
                    self.monitor.heard(entry)
            else:
                self._apply_control(entry, save_model)
            self.position, self.time = entry.position, entry.time

    def _apply_control(self, entry: Entry, save_model: Callable[[Entry, str], None]) -> None:
        if entry.kind == events.TICK:
            self._learn()
            self.model_parts = [part for part in self.model_parts if entry.time - part[1] < _LONGEST_UPLOAD_MS]
        elif entry.kind == events.CONFIGURED:
            before, self.config = self.config, BanditConfig.from_json(entry.body)
            if before.feedback.on_silence != self.config.feedback.on_silence:
                self.monitor.silence_changed()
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
        else:
            raise NewerFormat(f"Log entry {entry.position}", entry.kind, 1)

    def _settle(self, settled: Settled) -> None:
        self.monitor.settled(settled)
        if not settled.seen:
            self.unseen += 1
        elif settled.reward is None:
            self.expired += 1
        else:
            self.ready.append((settled.position, settled.slot, settled.reward))

    def _learn_full_batch(self) -> None:
        if self.interrupted or len(self.ready) + len(self.imports) >= _BATCH:
            self._learn()

    def _learn(self) -> None:
        """Each batch is fetched whole before it is learned, so a retry after a failed fetch finds the same one."""
        self.interrupted = True
        while self.imports:
            outcomes, count = imported_outcomes(self.imports, self._archive)
            del self.imports[:count]
            self.imported += count
            # Imported rows arrive far faster than they happened, so the time between them must not limit training.
            self._train(outcomes, count, None)
        while self.ready:
            joined, count = look_up(self.ready, self._archive)
            outcomes = outcomes_of(joined, self._archive)
            del self.ready[:count]
            elapsed, self.learned_at = (self.time - self.learned_at) / 1000, self.time
            self.clipped += sum(self.config.clips(each.reward) for each in joined if each.decision.rule.combines)
            self.monitor.joined(joined, self.config.reward_range, self.time)
            self.monitor.played(outcomes, self.time)
            changes = self._changes_noticed
            self._train(outcomes, count, elapsed)
            if self._changes_noticed > changes:
                self.monitor.world_changed(self.time)
        self.interrupted = False

    @property
    def _changes_noticed(self) -> int:
        """By a policy that looks for changes in the world."""
        return getattr(self.model.policy, "changes", 0)

    def _train(self, outcomes: list[Outcome], wanted: int, elapsed: float | None) -> None:
        self.skipped += wanted - len(outcomes)
        self.learned += len(outcomes)
        lowest, highest = self.config.reward_range
        self.reward_sum += sum(min(max(outcome.reward, lowest), highest) for outcome in outcomes)
        try:
            if outcomes:
                self.model.learn(outcomes, elapsed)
        except MemoryError:
            raise
        except Exception as error:
            raise ModelFailed from error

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
        model.version = self.model.version + 1
        self.model, self.model_parts = model, [part for part in self.model_parts if part[0] not in change.parts]

    def roll_back(self, checkpoint: State | None) -> None:
        """Take the model of a checkpoint, or a blank one. What was learned since then counts as skipped."""
        model, saved = Model(self.config, self.generation), checkpoint["bandit"] if checkpoint else {}
        model.restore(saved.get("model", {}))
        model.version = self.model.version + 1
        self.skipped += self.learned - saved.get("learned", 0)
        self.model, self.learned, self.reward_sum = model, saved.get("learned", 0), saved.get("reward_sum", 0.0)
        self.rollbacks += 1

    def checkpoint(self) -> State:
        return {
            "generation": self.generation,
            "config": self.config.model_dump(),
            "bandit": self.state(full=True),
        }

    @classmethod
    def from_checkpoint(cls, checkpoint: State, archive: Archive) -> "Engine":
        bandit = cls(checkpoint["generation"], BanditConfig.from_fields(checkpoint["config"]), archive)
        bandit.restore(checkpoint["bandit"])
        return bandit
