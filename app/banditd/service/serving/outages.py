"""Logs when a bandit's writes begin to fail, and when they work again."""

from banditd.records.errors import Unavailable
from banditd.service.outage import OutageLog


class WriteOutages:
    """Each bandit has its own, since one log can be full while the others take writes."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._failing: dict[str, OutageLog] = {}

    def failed(self, bandit: str, error: Unavailable) -> None:
        self._failing.setdefault(bandit, OutageLog(f"The writer of {self._what} for {bandit}")).failed(error)

    def succeeded(self, bandit: str) -> None:
        if outage := self._failing.pop(bandit, None):
            outage.succeeded()
