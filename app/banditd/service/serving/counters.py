from typing import Protocol

from banditd.records.requests import DecideReply


class Counters(Protocol):
    """Is told of each answer, for a server's metrics."""

    def decided(self, bandit: str, reply: DecideReply) -> None: ...

    def fell_back(self, bandit: str) -> None: ...

    def rewarded(self, bandit: str, status: str, value: float | None) -> None: ...
