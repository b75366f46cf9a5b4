"""Holds arms to their minimum and maximum shares, by moving probability in the contexts where that costs least.

Each rule has a debt: the decisions by which it is behind. The debt says in what share of contexts to step in, and
those are the ones where doing so would lose less worth than in most recent contexts. A decider keeps its own debts,
and a share that holds in the traffic of each holds in all.
"""

from collections.abc import Callable, Mapping

import numpy as np

from banditd.engine.deciding.offer import Offer

# With this much debt, a rule steps in everywhere. Debt and credit are both bounded at a few times this.
_FULL_DEBT = 40.0
_RECENT_CONTEXTS = 256
# Stepping in fades out over this share of contexts, so that near its edge the log still holds both choices.
_FADE = 0.1
_MOST_RULES = 20_000
ShareRules = Mapping[str, tuple[float, float]]


class _Account:
    def __init__(self, first_share: float) -> None:
        self._debt = first_share * _FULL_DEBT
        self._losses, self._seen = np.empty(_RECENT_CONTEXTS), 0

    def owe(self, decisions: float) -> float:
        """Returns how much of that the bounds let it take on."""
        before, self._debt = self._debt, min(max(self._debt + decisions, -2 * _FULL_DEBT), 4 * _FULL_DEBT)
        return self._debt - before

    def strength(self, loss: float) -> float:
        """How far to step in, from 0 to 1, where doing so loses this much worth."""
        self._losses[self._seen % _RECENT_CONTEXTS] = loss
        self._seen += 1
        if self._debt <= 0:
            return 0.0
        recent = self._losses[: self._seen]
        cheaper, equal = np.count_nonzero(recent < loss) / len(recent), np.count_nonzero(recent == loss) / len(recent)
        return float(min(max((self._debt / _FULL_DEBT * (1 + _FADE) - cheaper) / (equal + _FADE), 0.0), 1.0))


class Debts:
    """What one decision has added to the rules' debts."""

    def __init__(self) -> None:
        self._added: dict[_Account, float] = {}

    def add(self, account: _Account, decisions: float) -> None:
        self._added[account] = self._added.get(account, 0.0) + account.owe(decisions)

    def take_back(self) -> None:
        """For a decision that no share counts: the baseline made it, or an earlier one was given in its place."""
        while self._added:
            account, decisions = self._added.popitem()
            account.owe(-decisions)


class Shares:
    def __init__(self) -> None:
        self._accounts: dict[tuple[str, bool, float], _Account] = {}

    def _account(self, arm: str, share: float, *, is_floor: bool) -> _Account:
        if (account := self._accounts.get(key := (arm, is_floor, share))) is None:
            if len(self._accounts) >= _MOST_RULES:
                self._accounts.clear()
            account = self._accounts[key] = _Account(share if is_floor else 1 - share)
        return account

    def _of(self, offer: Offer, rules: ShareRules) -> tuple[dict[int, _Account], dict[int, _Account]]:
        """The accounts of the floors and of the caps, by their arms' indices."""
        own = [(at, id, *rules[id]) for at, id in enumerate(offer.ids) if id in rules]
        floors = {at: self._account(id, least, is_floor=True) for at, id, least, _ in own if least}
        return floors, {at: self._account(id, most, is_floor=False) for at, id, _, most in own if most < 1}

    def offered(self, offer: Offer, rules: ShareRules) -> Debts:
        """Once for a decision, however many slots it has."""
        (floors, caps), debts = self._of(offer, rules), Debts()
        for at, account in floors.items():
            debts.add(account, rules[offer.ids[at]][0])
        for at, account in caps.items():
            debts.add(account, -rules[offer.ids[at]][1])
        return debts

    def shown(self, arm: str, rules: ShareRules, debts: Debts) -> None:
        """Counting the arm that was drawn, and not each arm's chance, makes up for runs of luck."""
        least, most = rules.get(arm, (0.0, 1.0))
        if least:
            debts.add(self._account(arm, least, is_floor=True), -1)
        if most < 1:
            debts.add(self._account(arm, most, is_floor=False), 1)

    def constrain(
        self,
        offer: Offer,
        rules: ShareRules,
        is_last_slot: bool,
        explore_among: Callable[[list[int]], np.ndarray],
        probabilities: np.ndarray,
        worth: np.ndarray,
    ) -> np.ndarray:
        """One slot's probabilities, [k]."""
        (floors, caps), arms = self._of(offer, rules), len(worth)
        if caps and arms > 1:
            second, best = np.sort(worth)[-2:]
            cuts = np.zeros(arms)
            for at, account in caps.items():
                cuts[at] = account.strength(worth[at] - (second if worth[at] == best else best))
            if (freed := probabilities @ cuts) > 1e-9:
                takers = np.flatnonzero(cuts == cuts.min()).tolist()
                probabilities = probabilities * (1 - cuts)
                probabilities[takers] += freed * explore_among(takers)
        # An arm is lifted only into the last slot, where it displaces least.
        if floors and is_last_slot:
            lifts, expected = np.zeros(arms), probabilities @ worth
            for at, account in floors.items():
                lifts[at] = account.strength(expected - worth[at])
            lifts /= max(lifts.sum(), 1.0)
            probabilities = max(1 - lifts.sum(), 0.0) * probabilities + lifts
        return probabilities
