"""Logs when a bandit's writes begin to fail, and when they work again."""

import math
import time

from banditd.records.errors import Unavailable
from banditd.service.outage import OutageLog
from banditd.store.base import Moving

# Most moves to another node end within this. Calls that waited for a longer one would fill the queues of all bandits.
_MOVE_SECONDS = 0.1
MOVE_POLL_SECONDS = 0.005
# Only a write shows that a move has ended, and a quiet bandit may have none before its next move.
_FORGET_MOVE_SECONDS = 10.0


class WriteOutages:
    """Each bandit has its own, since one log can be full while the others take writes."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._failing: dict[str, OutageLog] = {}
        self._moving_since: dict[str, float] = {}

    def is_worth_waiting(self, bandit: str, error: object, patience: float = math.inf) -> bool:
        """Whether the error is that of a move which has only just begun."""
        if not isinstance(error, Moving):
            return False
        now = time.monotonic()
        if now - self._moving_since.get(bandit, -math.inf) > _FORGET_MOVE_SECONDS:
            self._moving_since[bandit] = now
        return now - self._moving_since[bandit] < min(patience, _MOVE_SECONDS)

    def failed(self, bandit: str, error: Unavailable) -> None:
        self._failing.setdefault(bandit, OutageLog(f"The writer of {self._what} for {bandit}")).failed(error)

    def succeeded(self, bandit: str) -> None:
        self._moving_since.pop(bandit, None)
        if outage := self._failing.pop(bandit, None):
            outage.succeeded()
