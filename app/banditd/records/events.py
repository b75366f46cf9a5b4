"""The events of a bandit's log. A kind names an event's type and the version of its JSON body."""

from typing import Any, Final, NamedTuple

import msgspec

CONFIGURED: Final = "configured.1"
DECISION: Final = "decision.1"
REWARD: Final = "reward.1"
# A tick has no body. It moves the log's time on, and marks where the learner trains.
TICK: Final = "tick.1"


class Entry(NamedTuple):
    position: int
    """From 1, without gaps. Positions never restart."""
    time: int
    """Unix milliseconds on the store's clock. It never goes back."""
    kind: str
    link: int
    """A decision's deadline, a reward's decision, or a configuration's generation; else 0."""
    body: bytes


class Slot(msgspec.Struct, omit_defaults=True, gc=False):
    arm: int
    """An index into the offered arms."""
    propensity: float
    trace: list[float] = []
    """What the policy must know at learning time about how it chose. Empty where the floor chose."""


class Decision(msgspec.Struct, omit_defaults=True, gc=False):
    """Made under the latest configuration before it in the log: the store refuses any other."""

    id: str
    context: Any
    arms: list[str | int]
    probabilities: list[float]
    slots: list[Slot]
    model_version: int
    arm_features: list[str] | None = None
    """For each arm, the digest under which the store holds its features; empty where it has none."""


class Reward(msgspec.Struct, omit_defaults=True, gc=False):
    value: float
    """As sent, before any clipping."""
    id: str | None = None


encode_event = msgspec.json.Encoder().encode
decode_decision = msgspec.json.Decoder(Decision).decode
decode_reward = msgspec.json.Decoder(Reward).decode
