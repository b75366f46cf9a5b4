"""The events of a bandit's log. A kind names an event's type and the version of its JSON body."""

from typing import Any, Final, Literal, NamedTuple

import msgspec

from banditd.records.objective import PLAIN

CONFIGURED: Final = "configured.1"
DECISION: Final = "decision.2"
REWARD: Final = "reward.1"
ACTIVATION: Final = "activation.1"
IMPORTED: Final = "imported.1"
MODEL: Final = "model.1"
ARMS: Final = "arms.1"
LIKED: Final = "liked.1"
# The body is a piece of a model file, not JSON.
MODEL_PART: Final = "model-part.1"
# These have no body. A tick moves the log's time on, and marks where the learner trains.
TICK: Final = "tick.1"
VOID: Final = "void.1"
SAVE: Final = "save.1"

MAX_SLOTS: Final = 32
KEY_GROUPS: Final = 32
SIGNALS: Final = "prior", "affinity", "popularity", "likeness", "seen", "liked"
"""What history says of an offered arm."""


class Entry(NamedTuple):
    position: int
    """From 1, without gaps. Positions never restart."""
    time: int
    """Milliseconds on the log's clock. It never goes back."""
    kind: str
    link: int
    """A decision's deadline, a configuration's generation, the decision that an event is about, or the
    previous edit of the arms; else 0."""
    body: bytes


class Rule(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The feedback settings that a decision was made under. It carries them, since the log is trimmed."""

    on_silence: float | None = None
    aggregate: Literal["first", "sum", "max"] = "first"
    reward_activates: bool = True
    awaited: tuple[str, ...] = ()
    """The metrics of the objective; empty where that is the plain reward."""

    @property
    def combines(self) -> bool:
        return self.aggregate != "first"

    @property
    def waits_for_window(self) -> bool:
        # Learning successes sooner than silences would make each new arm look perfect.
        return self.on_silence is not None or self.combines


class Slot(msgspec.Struct, omit_defaults=True, gc=False):
    arm: int
    """An index into the offered arms."""
    propensity: float
    """Given the slots before it."""
    trace: list[float] = []
    """What the policy must know at learning time about how it chose. Empty where the floor or a baseline chose."""
    campaign: str = ""
    """Its arm's, at the time."""


class Decision(msgspec.Struct, omit_defaults=True, gc=False):
    """Made under the latest configuration before it in the log: the store refuses any other."""

    id: str
    context: msgspec.Raw
    """Decoded, a context can take thirty times the memory, so it stays text until it is needed."""
    arms: list[str | int]
    probabilities: list[float]
    """For the first slot."""
    slots: list[Slot]
    model_version: int
    arm_features: list[str] | None = None
    """For each arm, the digest under which the store holds its features; empty where it has none."""
    rule: Rule = Rule()
    deferred: bool = False
    excluded: list[list[int]] = []
    slot_names: list[str] = []
    baseline: list[int] = []
    rollout: float = 1.0
    by_baseline: bool = False
    key_group: int | None = None
    """Where a rollout key chose the side: which of `KEY_GROUPS` it hashes to. The key itself is not logged."""
    unit: str | int | None = None
    values: list[float] = []
    costs: list[float] = []
    """Both are of each arm, or empty where no arm has either."""
    is_shortlist: bool = False
    forced: bool = False
    """A rule had taken the baseline off the offer, so it is on neither side of the rollout."""
    repeat: bool = False
    """It shows a unit's earlier draw in a new window. `arms` are those shown, and it has no `probabilities`."""
    objective: dict[str, float] | None = None
    """The bandit's at the time, unless that was the plain reward."""
    signals: list[list[float]] = []
    """Each arm's `SIGNALS`, where the bandit keeps history."""

    @property
    def policy_share(self) -> float:
        """The chance that it had of being the policy's."""
        return 1.0 if self.forced and not self.by_baseline else self.rollout

    def worth(self, slot: int, reward: float) -> float:
        arm = self.slots[slot].arm
        return self.values[arm] * reward - self.costs[arm] if self.values else reward

    def candidates(self, slot: int) -> list[int]:
        """The arms that could have filled this slot."""
        return candidates(len(self.arms), self.slots[:slot], self.excluded)


def candidates(arms: int, filled: list[Slot], excluded: list[list[int]]) -> list[int]:
    barred = {slot.arm for slot in filled}.union(*excluded[len(filled) : len(filled) + 1])
    return [arm for arm in range(arms) if arm not in barred]


class DecisionHead(msgspec.Struct, gc=False):
    """What the join reads of a decision."""

    slots: list[msgspec.Raw]
    rule: Rule = Rule()
    deferred: bool = False


class Reward(msgspec.Struct, omit_defaults=True, gc=False):
    value: float
    """As sent, before any clipping."""
    id: str | None = None
    slot: int = 0
    metric: str = PLAIN


class Activation(msgspec.Struct, omit_defaults=True, gc=False):
    slots: list[int] | None = None
    """Those that were seen; None for all."""


class Imported(msgspec.Struct, omit_defaults=True, gc=False):
    """An outcome from another log."""

    context: Any
    arms: list[str]
    arm: int
    arm_features: Any
    propensity: float | None
    reward: float
    slot: int = 0
    metrics: dict[str, float] | None = None
    unit: str | int | None = None
    signals: list[float] = []


class Liked(msgspec.Struct, omit_defaults=True, gc=False):
    """What one transaction added to a unit's likes, by events or rewards."""

    arms: list[str] = []
    earlier: list[str] = []
    """Its likes before those. With them here, the learner needs to keep nothing of any unit."""
    kinds: tuple[int, ...] = ()
    """Of the context; see `engine/history/kinds.py`."""
    events: int = 0
    metrics: list[str] = []
    """Those that the events reported, and a cap counts."""


class ArmsEdited(msgspec.Struct):
    upserted: list[msgspec.Raw]
    """Each whole, as the store keeps it: a list of its number in the order of listing, and the arm."""
    removed: list[str]


class ModelChange(msgspec.Struct):
    parts: list[int]
    """The positions of the model file's pieces."""
    reason: Literal["upload", "rollback"]


encode_event = msgspec.json.Encoder().encode
decode_decision = msgspec.json.Decoder(Decision).decode
decode_decision_head = msgspec.json.Decoder(DecisionHead).decode
decode_reward = msgspec.json.Decoder(Reward).decode
decode_activation = msgspec.json.Decoder(Activation).decode
decode_imported = msgspec.json.Decoder(Imported).decode
decode_liked = msgspec.json.Decoder(Liked).decode
decode_arms_edited = msgspec.json.Decoder(ArmsEdited).decode
decode_model_change = msgspec.json.Decoder(ModelChange).decode
