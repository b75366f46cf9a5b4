"""Personalizer's service configuration, as a view of a bandit's."""

import math
import re
from datetime import timedelta
from typing import Any, Literal

from pydantic import Field, TypeAdapter, field_validator

from banditd.api.personalizer.bodies import Body
from banditd.records.config import BanditConfig, Feedback

BANDIT = "personalizer"
STARTING_CONFIG = BanditConfig(
    reward_range=[-1, 1], feedback=Feedback(on_silence=0, window_seconds=600), reward_activates=False
)

_DURATION = TypeAdapter(timedelta)
_DAY_SECONDS = 86_400


class Changes(Body):
    """The settings that have a counterpart. The others are ignored."""

    reward_wait_time: timedelta | None = Field(None, gt=timedelta(0))
    default_reward: float | None = None
    reward_aggregation: Literal["earliest", "sum", "max"] | None = None
    exploration_percentage: float | None = Field(None, ge=0, le=1)
    learning_mode: Literal["online", "apprentice", "loggingonly"] | None = None

    @field_validator("reward_aggregation", "learning_mode", mode="before")
    @classmethod
    def _lower_case(cls, word: object) -> object:
        return word.lower() if isinstance(word, str) else word

    @field_validator("reward_wait_time", mode="before")
    @classmethod
    def _dotnet_days(cls, duration: object) -> object:
        """.NET writes a day and two hours as 1.02:00:00."""
        return re.sub(r"^(\d+)\.(?=\d+:)", r"\1d,", duration) if isinstance(duration, str) else duration

    def patch_for(self, present: BanditConfig) -> dict[str, Any]:
        feedback = _given(
            window_seconds=self.reward_wait_time and self.reward_wait_time.total_seconds(),
            on_silence=self.default_reward,
            aggregate="first" if self.reward_aggregation == "earliest" else self.reward_aggregation,
        )
        # A partial rollout reads as Online, and sending that back must not complete it.
        rollout = (present.rollout or 1) if self.learning_mode == "online" else 0
        return _given(
            feedback=feedback,
            min_exploration=self.exploration_percentage,
            rollout=rollout if self.learning_mode else None,
        )


def shown(config: BanditConfig, retention_seconds: float) -> dict[str, Any]:
    feedback = config.feedback
    return {
        "rewardWaitTime": _DURATION.dump_python(timedelta(seconds=feedback.window_seconds), mode="json"),
        # The API has no way to say that silence is ignored, and requires a number.
        "defaultReward": config.rule.on_silence or 0.0,
        "rewardAggregation": "earliest" if feedback.aggregate == "first" else feedback.aggregate,
        "explorationPercentage": config.min_exploration,
        "learningMode": "Online" if config.rollout else "Apprentice",
        "logRetentionDays": math.ceil(retention_seconds / _DAY_SECONDS),
        # Required by the API. Models are published as they learn.
        "modelExportFrequency": "PT1S",
    }


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
