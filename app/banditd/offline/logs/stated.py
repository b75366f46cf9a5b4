"""A log with the propensity that a flag states, and a check that its arms were shown as often as that says."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from banditd.offline.logs.arm_names import KnownArms
from banditd.offline.logs.base import Log, Reading, Row, WrappedLog, id_of
from banditd.offline.logs.columns import UNIFORM, Stated
from banditd.records.errors import quoted

_MOST_UNITS = 1_000_000
# In a large log, a slighter difference is no chance, but it moves no estimate much.
_LEAST_DIFFERENCE = 0.05


class StatedPropensityLog(WrappedLog):
    def __init__(self, log: Log, stated: Stated, arm_column: str) -> None:
        super().__init__(log)
        self._stated, self._arm_column = stated, arm_column
        self._warnings: list[str] | None = None
        """None until all rows have been read."""

    def notes(self) -> list[str]:
        stated = "1 / the arms on offer" if self._stated == UNIFORM else self._stated
        if isinstance(stated, dict):
            stated = ", ".join(f"{share:.4g} for {quoted(arm)}" for arm, share in stated.items())
        return [*super().notes(), f"Propensity, in every row: {stated}", *(self._warnings or ())]

    def first_release_readings(self) -> Iterator[Reading]:
        return self._log.first_release_readings()

    def contexts_in_keys(self) -> Iterator[dict[str, Any]]:
        return self._log.contexts_in_keys()

    def rows(self) -> Iterator[Row]:
        split, offer, chances = _Split() if self._warnings is None else None, None, {}
        for row in self._log.rows():
            outcome = row.outcome
            if outcome.arms is not offer and outcome.arms != offer:
                offer, chances = outcome.arms, self._chances(row)
            if split and not (outcome.slot or outcome.repeat):
                split.add(chances, str(outcome.arm), outcome.unit)
            # An arm that is not on offer is refused later, with its line.
            propensity = chances.get(str(outcome.arm), 1.0)
            yield row._replace(outcome=msgspec.structs.replace(outcome, propensity=propensity, probabilities=None))
        if split:
            self._warnings = list(split.warnings(self._arm_column, is_even=not isinstance(self._stated, dict)))

    def _chances(self, row: Row) -> dict[str, float]:
        arms, stated = [str(id_of(arm)) for arm in row.outcome.arms], self._stated
        if not isinstance(stated, dict):
            return {arm: 1 / len(arms) if isinstance(stated, str) else stated for arm in arms}
        named = KnownArms(stated)
        shares = {arm: stated.get(named.spelling_of(arm), 0) for arm in arms}
        if missing := [arm for arm in arms if not shares[arm]]:
            raise self.fault(row.line, f"--propensity gives no share to {quoted(missing[0])}, which is on offer")
        total = sum(shares.values())
        return {arm: share / total for arm, share in shares.items()}


class _Split:
    """How often each arm was drawn, and how often it should have been. A unit is drawn once."""

    def __init__(self) -> None:
        self._drawn: Counter[str] = Counter()
        self._due: dict[str, float] = {}
        self._units: set[str | int] = set()
        self._chances: dict[str, float] = {}
        self._run = 0
        """The draws from `_chances` that are not yet in `_due`."""

    def add(self, chances: dict[str, float], arm: str, unit: str | int | None) -> None:
        if unit is not None:
            if unit in self._units or len(self._units) > _MOST_UNITS:
                return
            self._units.add(unit)
        if chances is not self._chances:
            self._start_run(chances)
        self._drawn[arm] += 1
        self._run += 1

    def _start_run(self, chances: dict[str, float]) -> None:
        total = sum(self._chances.values())
        for arm, chance in self._chances.items():
            self._due[arm] = self._due.get(arm, 0) + self._run * chance / total
        self._chances, self._run = chances, 0

    def warnings(self, column: str, *, is_even: bool) -> Iterator[str]:
        self._start_run({})
        draws, drawn, due = self._drawn.total(), self._drawn, self._due
        if len(due) < 2 or len(self._units) > _MOST_UNITS:
            return
        # By Chernoff's bound, a split that is as stated is taken for another in under one log of a thousand.
        surprise = {
            arm: _divergence(drawn[arm], count) + _divergence(draws - drawn[arm], draws - count)
            for arm, count in due.items()
            if abs(drawn[arm] - count) > _LEAST_DIFFERENCE * count
        }
        if surprise and max(surprise.values()) > math.log(2000 * len(due)):
            arm = max(surprise, key=surprise.__getitem__)
            shares = ",".join(f"{name}={count / draws:.2g}" for name, count in drawn.most_common())
            yield (
                f"Warning: the split in {quoted(column)} is not {'even' if is_even else 'as stated'}: {quoted(arm)} "
                f"has {drawn[arm]:,} of {draws:,} {'units' if self._units else 'rows'}, where about {due[arm]:,.0f} "
                f"are due, so the estimates may be wrong. State the split that was planned, as in --propensity "
                f"{quoted(shares, 200) if len(drawn) <= 6 else 'a=0.9,b=0.1'}, or look for rows that were lost."
            )


def _divergence(count: float, due: float) -> float:
    return count * math.log(count / due) if count > 0 and due > 0 else 0.0
