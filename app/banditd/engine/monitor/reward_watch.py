"""Three patterns in the rewards: nothing but successes, none at all, and a sudden fall."""

import msgspec
import numpy as np

_DEVIATIONS = 5.0
_MATERIAL_FALL = 0.3
_USUAL_HORIZONS = 16
# Rewards have stopped if this many were to be expected and none came, which allows for a rate that varies by the hour.
_MISSING_REWARDS = 20
_SHORTEST_SILENT_RUN = 500


class SuccessRun(msgspec.Struct):
    """What has happened since a failure was last reported, among decisions whose silence is ignored."""

    follows_failure: bool = False
    successes: int = 0
    expired: int = 0
    latest: float = 0.0
    varied: bool = False

    def add(self, rewards: np.ndarray, is_success: np.ndarray) -> None:
        if len(failures := np.flatnonzero(~is_success)):
            self.follows_failure, self.successes, self.expired, self.varied = True, 0, 0, False
            rewards = rewards[failures[-1] + 1 :]
        if len(rewards):
            self.varied |= bool((rewards != (self.latest if self.successes else rewards[0])).any())
            self.successes, self.latest = self.successes + len(rewards), float(rewards[-1])

    @property
    def lacks_failures(self) -> bool:
        # Where failures have been reported before, a long run of successes may only mean a good policy.
        return self.successes >= (200 if self.follows_failure else 3 if self.expired >= 20 else 8)

    def hides_failures(self, waiting: int) -> bool:
        # An open decision may yet be rewarded. It counts as silent only where all rewards are equal, as clicks are.
        silent = self.expired + (0 if self.varied else waiting)
        return self.lacks_failures and silent >= max(20, self.successes / 4)


class SilenceWatch(msgspec.Struct):
    outcomes: int = 0
    rewards: int = 0
    last_reward: int = 0
    """Its position."""
    run: int = 0
    """Outcomes of the decisions made since then, all of which were therefore silent."""

    def rewarded(self, position: int) -> None:
        self.rewards, self.last_reward, self.run = self.rewards + 1, position, 0

    def settled(self, decision_position: int) -> None:
        self.outcomes += 1
        self.run += decision_position > self.last_reward

    @property
    def has_stopped(self) -> bool:
        expected = self.run * self.rewards / max(self.outcomes - self.run, 1)
        return self.run >= _SHORTEST_SILENT_RUN and expected >= _MISSING_REWARDS


class FallDetector(msgspec.Struct):
    """Compares the mean of about the last `horizon` rewards, each in [0, 1], with that of many more."""

    horizon: int
    seen: int = 0
    recent: float = 0.0
    usual: float = 0.0
    usual_square: float = 0.0

    def fell(self, rewards: np.ndarray) -> bool:
        count, mean = len(rewards), float(rewards.sum()) / len(rewards)
        self.seen += count
        self.recent += self._share(count, self.horizon) * (mean - self.recent)
        fall, variance = self.usual - self.recent, self.usual_square - self.usual**2
        certain = fall**2 > _DEVIATIONS**2 * variance * (1 / min(self.horizon, self.seen) + 1 / self.seen) / 2
        if self.seen - count >= 2 * self.horizon and certain and fall > _MATERIAL_FALL * self.usual:
            self.seen = 0
            return True
        share = self._share(count, _USUAL_HORIZONS * self.horizon)
        self.usual += share * (mean - self.usual)
        self.usual_square += share * (float((rewards * rewards).sum()) / count - self.usual_square)
        return False

    def _share(self, count: int, horizon: int) -> float:
        return max(1 - (1 - 1 / horizon) ** count, count / self.seen)
