"""What a key opens. It holds no secret, so it is safe to log."""

import re
from dataclasses import dataclass
from enum import IntEnum

from banditd.records.errors import Forbidden, quoted


class Rank(IntEnum):
    CALLER = 1
    ADMIN = 2


@dataclass(frozen=True, slots=True)
class Key:
    name: str
    rank: Rank
    pattern: re.Pattern[str] | None = None
    """Of the bandits that it may use. None stands for all."""

    def opens(self, bandit: str) -> bool:
        return self.pattern is None or self.pattern.fullmatch(bandit) is not None

    def check(self, bandit: str | None) -> None:
        """The refusal is the same whether or not the bandit exists."""
        if bandit is not None and not self.opens(bandit):
            raise Forbidden(
                f"The key {self.name} may not use a bandit named {quoted(bandit)}. "
                'Name one that matches its "bandits" in the keys file.'
            )


ANYONE = Key("anyone", Rank.ADMIN)
"""Stands for every caller of a server that has no keys."""
