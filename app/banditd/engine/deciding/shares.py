"""Holds arms to their minimum and maximum shares, by moving probability in the contexts where that costs least.

Each rule has a debt: the decisions by which it is behind. The debt says in what share of contexts to step in, and
those are the ones where doing so would lose less worth than in most recent contexts. A decider keeps its own debts,
and a share that holds in the traffic of each holds in all.
"""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable, Mapping
from operator import mul

# With this much debt, a rule steps in everywhere. Debt and credit are both bounded at a few times this.
_FULL_DEBT = 40.0
_RECENT_CONTEXTS = 256
# Stepping in fades out over this share of contexts, so that near its edge the log still holds both choices.
_FADE = 0.1
_MOST_RULES = 20_000
ShareRules = Mapping[str, tuple[float, float]]


class _Account:
    def __init__(self, share: float, *, is_floor: bool) -> None:
        self.share, self.sign = share, 1 if is_floor else -1
        """An offer adds `sign * share` to the debt, and a showing takes `sign` off it."""
        self._debt = (share if is_floor else 1 - share) * _FULL_DEBT
        self._losses: deque[float] = deque()
        self._in_order: list[float] = []

    def owe(self, decisions: float) -> float:
        """Returns how much of that the bounds let it take on."""
        before, self._debt = self._debt, min(max(self._debt + decisions, -2 * _FULL_DEBT), 4 * _FULL_DEBT)
        return self._debt - before

    def strength(self, loss: float) -> float:
        """How far to step in, from 0 to 1, where doing so loses this much worth."""
        recent = self._in_order
        if len(recent) == _RECENT_CONTEXTS:
            del recent[bisect_left(recent, self._losses.popleft(), hi=len(recent) - 1)]
        self._losses.append(loss)
        insort(recent, loss)
        if self._debt <= 0:
            return 0.0
        cheaper = bisect_left(recent, loss) / len(recent)
        equal = bisect_right(recent, loss) / len(recent) - cheaper
        return min(max((self._debt / _FULL_DEBT * (1 + _FADE) - cheaper) / (equal + _FADE), 0.0), 1.0)


Accounts = list[tuple[int, _Account]]
"""Each with its arm's index in an offer."""


class Debts:
    """What one decision adds to the debts of the rules on its offer."""

    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._added = [account.owe(account.sign * account.share) for _, account in accounts]
        self._expected = [0.0] * len(accounts)

    def expect(self, probabilities: list[float]) -> None:
        """Until its arm is drawn, its chances stand in for it, so that a whole batch can be drawn at once."""
        for number, (at, account) in enumerate(self._accounts):
            self._expected[number] = account.owe(-account.sign * probabilities[at])

    def shown(self, arm: int) -> None:
        """Counting the arm that was drawn, and not each arm's chance, makes up for runs of luck."""
        for number, (at, account) in enumerate(self._accounts):
            expected, self._expected[number] = self._expected[number], 0.0
            self._added[number] += expected + account.owe(-account.sign * (at == arm) - expected)

    def take_back(self) -> None:
        """For a decision that no share counts: the baseline made it, or an earlier one was given in its place."""
        for (_, account), added, expected in zip(self._accounts, self._added, self._expected, strict=False):
            account.owe(-added - expected)
        self._accounts = []


class Shares:
    def __init__(self) -> None:
        self._accounts: dict[tuple[str, bool, float], _Account] = {}
        self._latest: tuple[tuple[str, ...], ShareRules, Accounts] = (), {}, []

    def _account(self, arm: str, share: float, *, is_floor: bool) -> _Account:
        if (account := self._accounts.get(key := (arm, is_floor, share))) is None:
            if len(self._accounts) >= _MOST_RULES:
                self._accounts.clear()
            account = self._accounts[key] = _Account(share, is_floor=is_floor)
        return account

    def of(self, arms: tuple[str, ...], rules: ShareRules) -> Accounts:
        if arms != self._latest[0] or rules is not self._latest[1]:
            own = [(at, id, *rules[id]) for at, id in enumerate(arms) if id in rules]
            accounts = [(at, self._account(id, least, is_floor=True)) for at, id, least, _ in own if least]
            accounts += [(at, self._account(id, most, is_floor=False)) for at, id, _, most in own if most < 1]
            self._latest = arms, rules, accounts
        return self._latest[2]


def constrained(
    accounts: Accounts,
    probabilities: list[float],
    worth: list[float],
    explore_among: Callable[[tuple[int, ...]], list[float]],
    *,
    is_last_slot: bool,
) -> list[float]:
    """One slot's probabilities. Plain lists are quicker than arrays here, where each decision depends on the last."""
    if accounts and accounts[-1][1].sign < 0 and len(worth) > 1:
        (second, best), cuts = sorted(worth)[-2:], [0.0] * len(worth)
        for at, account in accounts:
            if account.sign < 0:
                cuts[at] = account.strength(worth[at] - (second if worth[at] == best else best))
        if (freed := sum(map(mul, probabilities, cuts))) > 1e-9:
            least = min(cuts)
            takers = tuple([at for at, cut in enumerate(cuts) if cut == least])
            probabilities = [chance * (1 - cut) for chance, cut in zip(probabilities, cuts, strict=True)]
            for at, chance in zip(takers, explore_among(takers), strict=True):
                probabilities[at] += freed * chance
    # An arm is lifted only into the last slot, where it displaces least.
    if accounts and accounts[0][1].sign > 0 and is_last_slot:
        expected = sum(map(mul, probabilities, worth))
        lifts = {at: account.strength(expected - worth[at]) for at, account in accounts if account.sign > 0}
        if total := sum(lifts.values()):
            probabilities = [max(1 - total, 0.0) * chance for chance in probabilities]
            for at, lift in lifts.items():
                probabilities[at] += lift / max(total, 1.0)
    return probabilities
