import numpy as np

from banditd.records.state import Stateful

_HORIZONS = np.array([128.0, 1024.0, 8192.0])
_USUAL_HORIZONS = 8 * _HORIZONS
_DEVIATIONS = 6.0
# A shift must be large as well as certain: this share of the usual reward, or of the way from it to the top.
_MATERIAL = 0.4


class ChangeDetector(Stateful):
    """Notices when rewards stop matching predictions, over short, medium and long stretches of outcomes."""

    training = ("recent", "usual", "seen")

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.recent = np.zeros(len(_HORIZONS))  # Mean error.
        self.usual = np.zeros((3, len(_HORIZONS)))  # Mean error, squared error and reward, over longer spans.
        self.seen = 0

    def observe(self, predicted: np.ndarray, reward: np.ndarray) -> int | None:
        """After a change, about how many of the latest outcomes are from the new world."""
        count, error = len(reward), reward - predicted
        self.seen += count
        self.recent += _share(count, self.seen, _HORIZONS) * (error.mean() - self.recent)
        usual_error, usual_square, usual_reward = self.usual
        shift = np.abs(self.recent - usual_error)
        certain = shift > _DEVIATIONS * np.sqrt((usual_square + 1 / _HORIZONS) / (2 * _HORIZONS))
        material = shift > _MATERIAL * np.where(self.recent < usual_error, usual_reward, 1 - usual_reward)
        changed = certain & material & (self.seen > 4 * _HORIZONS)
        if changed.any():
            self.restart()
            return max(count, int(_HORIZONS[changed.argmax()]) // 2)
        latest = np.array([[error.mean()], [error @ error / count], [reward.mean()]])
        self.usual += _share(count, self.seen, _USUAL_HORIZONS) * (latest - self.usual)
        return None


def _share(count: int, seen: int, horizons: np.ndarray) -> np.ndarray:
    """A batch's weight in a fading mean, which is a plain mean until `horizons` outcomes are seen."""
    share: np.ndarray = np.maximum(1 - (1 - 1 / horizons) ** count, count / seen)
    return share
