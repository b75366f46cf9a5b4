"""The bodies of /decide and /reward, and their answers."""

from typing import Literal, NotRequired

from pydantic import ConfigDict, Field
from typing_extensions import TypedDict

from banditd.records.fields import DEFAULT_BANDIT, Arm, Context, Record


class DecideRequest(Record):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"context": {"country": "FR", "age": 31}, "arms": ["sale", "new"]}]}
    )

    bandit: str = DEFAULT_BANDIT
    context: Context | None = None
    """What you know of the visitor. Strings are categories and numbers are magnitudes; scale nothing."""
    arms: list[Arm] | None = None
    """The arms on offer. They replace the bandit's list for this request."""
    decision_id: str | None = Field(None, min_length=1)
    """An id of your own. A retry under it gets the first answer."""
    explain: bool = False
    """Add each arm's probability and score to the answer."""


class DecideReply(TypedDict):
    decision_id: str
    arm: str | int
    propensity: float
    model_version: int
    logged: bool
    probabilities: NotRequired[dict[str, float]]
    scores: NotRequired[dict[str, float]]


class RewardRequest(Record):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"decision_id": "paste the id from /decide", "reward": 1}]}
    )

    decision_id: str = Field(min_length=1)
    reward: float
    bandit: str | None = None
    """Needed only, and always, with a decision id of your own."""
    reward_id: str | None = Field(None, min_length=1)
    """Makes a retry safe when rewards are summed."""


class RewardReply(TypedDict):
    status: Literal["accepted", "duplicate"]
    clipped: NotRequired[bool]
