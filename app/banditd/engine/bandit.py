"""One generation of a bandit as a function of its log: the same entries always give the same state."""

import logging
from collections.abc import Iterable
from typing import Protocol

from banditd.engine.descriptions import described
from banditd.engine.join import Join, Settled
from banditd.engine.model import Model
from banditd.engine.offer import Outcome
from banditd.features.flatten import NO_FEATURES, flatten
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.errors import NewerFormat
from banditd.records.events import Entry
from banditd.records.state import State, Stateful

log = logging.getLogger(__name__)

# Outcomes are learned at each tick, or sooner once this many wait. Both points are fixed by the log,
# not by how it was read, so a recovery trains on the very batches that a clean run does.
_BATCH = 256


class Archive(Protocol):
    """Where a bandit looks up what it knows only by position or digest."""

    def decisions(self, positions: list[int]) -> dict[int, Entry]: ...

    def arm_features(self, digests: list[str]) -> dict[str, bytes]: ...


class Bandit(Stateful):
    training = (
        "position",
        "time",
        "learned_at",
        "learned",
        "expired",
        "skipped",
        "rollbacks",
        "reward_sum",
        "ready",
        "join",
        "model",
    )

    def __init__(self, generation: int, config: BanditConfig, archive: Archive) -> None:
        """`generation` is the position of the entry that created or reset the bandit."""
        self.generation = generation
        self.config = config
        self.position = generation - 1
        self.time = self.learned_at = 0
        self.learned = self.expired = self.skipped = self.rollbacks = 0
        self.reward_sum = 0.0
        self.ready: list[tuple[int, float]] = []
        """Joined and not yet learned: each decision's position and reward."""
        self.join = Join()
        self.model = Model(config, seed=generation)
        self._archive = archive

    @property
    def oldest_needed(self) -> int:
        """The log must keep this position and all after it for this state to go on."""
        return min([self.join.oldest or self.position + 1, *(position for position, _ in self.ready)])

    def apply(self, entries: Iterable[Entry]) -> None:
        """If the archive fails, the state is still sound: apply the entries after `position` again."""
        for entry in entries:
            if entry.kind == events.CONFIGURED and entry.link != self.generation:
                return
            self._learn_full_batch()
            while settled := self.join.close_next(entry.time):
                self._settle(settled)
                self._learn_full_batch()
            if entry.kind == events.DECISION:
                self.join.open(entry.position, entry.link, self.config.feedback)
            elif entry.kind == events.REWARD:
                self._reward(entry)
            elif entry.kind == events.TICK:
                self._learn()
            elif entry.kind == events.CONFIGURED:
                self.config = BanditConfig.from_json(entry.body)
            else:
                raise NewerFormat(f"Log entry {entry.position}", entry.kind, 1)
            self.position, self.time = entry.position, entry.time

    def _reward(self, entry: Entry) -> None:
        try:
            value = events.decode_reward(entry.body).value
        except ValueError:
            log.error("Passed over the unreadable reward at position %d.", entry.position)
            return
        if settled := self.join.reward(entry.link, value):
            self._settle(settled)

    def _settle(self, settled: Settled) -> None:
        if settled.reward is None:
            self.expired += 1
        else:
            self.ready.append((settled.position, settled.reward))

    def _learn_full_batch(self) -> None:
        if len(self.ready) >= _BATCH:
            self._learn()

    def _learn(self) -> None:
        if not self.ready:
            return
        entries = self._archive.decisions([position for position, _ in self.ready])
        joined = []
        for position, reward in self.ready:
            try:
                joined.append(_joined(entries[position].body, reward))
            except Exception as error:
                log.error("Passed over the unreadable decision at position %d (%s).", position, type(error).__name__)
        digests = list({digest for _, digest in joined if digest})
        bodies = self._archive.arm_features(digests) if digests else {}
        outcomes = [
            outcome._replace(arm_features=described(bodies[digest]).features) if digest in bodies else outcome
            for outcome, digest in joined
        ]
        self.skipped += len(self.ready) - len(outcomes)
        self.ready = []
        self.learned += len(outcomes)
        lowest, highest = self.config.reward_range
        self.reward_sum += sum(min(max(outcome.reward, lowest), highest) for outcome in outcomes)
        if outcomes:
            elapsed, self.learned_at = (self.time - self.learned_at) / 1000, self.time
            self.model.learn(outcomes, elapsed)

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
    def from_checkpoint(cls, checkpoint: State, archive: Archive) -> "Bandit":
        bandit = cls(checkpoint["generation"], BanditConfig.from_fields(checkpoint["config"]), archive)
        bandit.restore(checkpoint["bandit"])
        return bandit


def _joined(body: bytes, reward: float) -> tuple[Outcome, str]:
    """The outcome without its arm's features, and their digest."""
    decision = events.decode_decision(body)
    (slot,) = decision.slots
    if not (0 <= slot.arm < len(decision.arms) and 0 < slot.propensity <= 1):
        raise ValueError("impossible arm or propensity")
    offered = tuple(map(str, decision.arms))
    outcome = Outcome(flatten(decision.context), offered, slot.arm, NO_FEATURES, slot.propensity, slot.trace, reward)
    return outcome, decision.arm_features[slot.arm] if decision.arm_features else ""
