"""The tastes of a `Bandit`. It has no learner to refit them at leisure, so it does that before a decision."""

from banditd.engine.history.recommender import Recommender
from banditd.engine.history.tastes import Tastes
from banditd.records.state import State

# A refit waits for one like or showing for each so much of its cost.
_SIZE_A_CHANGE = 2000


class History:
    def __init__(self, saved: State | None = None) -> None:
        self.tastes, self._recommender = Tastes(), Recommender.blank()
        if saved:
            self.tastes.restore(saved)
            self._recommender = self.tastes.recommender()

    def recommender(self) -> Recommender:
        tastes = self.tastes
        if tastes.changes * _SIZE_A_CHANGE > tastes.size or tastes.has_much_news:
            while tastes.is_stale:
                tastes.refit()
            self._recommender = tastes.recommender()
        return self._recommender
