"""The running sums behind a report. They outlive the log, and take a few megabytes at most."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from banditd.engine.report.cells import Cells, keys_of
from banditd.engine.report.history import History
from banditd.engine.report.levels import FEWEST_TO_NAME, Levels
from banditd.engine.report.roster import UNLISTED, Roster
from banditd.estimators.arm_values import LINEAR_COLUMNS, METRIC_COLUMNS, R, terms
from banditd.features.flatten import Features
from banditd.records.objective import PLAIN, Metrics
from banditd.records.state import Stateful

# No metric can have these names.
OBJECTIVE_COLUMN, WORTH_COLUMN = "", "\n"
_MOST_BYTES = 4 << 20
_LARGEST = 1e30
_LARGEST_STEADIED_WEIGHT = 1e5
_ROSTER_SLACK = 10_000
_ROWS_AT_ONCE = 8192


class Observation(NamedTuple):
    time: int
    context: Features
    offered: tuple[str, ...]
    arm: str
    propensity: float | None
    """None after the first slot too, since a later slot's arms are what the earlier ones left."""
    least_probability: float | None
    """Of any arm on offer."""
    reward: float
    metrics: Metrics
    worth: float | None = None
    is_shortlist: bool = False
    unit: str | int | None = None


class Tally(Stateful):
    training = ("totals", "segments", "levels", "roster", "metrics", "bounds", "changes", "pruned_size")

    def __init__(self, most_bytes: int = _MOST_BYTES, fewest_to_name: int = FEWEST_TO_NAME) -> None:
        self.totals, self.segments = History(most_bytes), History(most_bytes)
        self.levels, self.roster = Levels(fewest_to_name), Roster()
        self.metrics = [OBJECTIVE_COLUMN]
        self.bounds = np.zeros((1, 2))
        """Each metric's lowest and highest value, with 0 between them."""
        self.changes = self.pruned_size = 0

    def add(self, observations: Sequence[Observation], *, amends: bool = False) -> None:
        """With `amends`, they bring further metrics of outcomes that have been added."""
        if not observations or (amends and not self.totals.periods):
            return
        if WORTH_COLUMN not in self.metrics and any(each.worth is not None for each in observations):
            self._set_metrics(dict(zip(self.metrics, self.metrics, strict=True)) | {WORTH_COLUMN: OBJECTIVE_COLUMN})
        offers, weights, factors = map(
            np.array, zip(*(self._weighed(each, amends) for each in observations), strict=True)
        )
        arms, times = np.array([(self.roster.arm(each.arm), each.time) for each in observations]).T
        rewards = np.clip(np.array([self._rewards_of(each) for each in observations], float), -_LARGEST, _LARGEST)
        self.bounds = np.column_stack(
            [np.minimum(self.bounds[:, 0], rewards.min(0)), np.maximum(self.bounds[:, 1], rewards.max(0))]
        )
        sums = terms(weights, weights * factors, rewards)
        if amends:
            sums[:, :R] = 0
        self.totals.add(times, keys_of(0, offers, arms), sums, amends=amends)

        levels: list[list[int]] = []
        for at, each in enumerate(observations):
            is_repeat = amends or (at > 0 and each.context is observations[at - 1].context)  # As in a slate.
            # A large catalogue's arms are too many to count by segment.
            levels.append([] if each.is_shortlist else self.levels.of(each.context, not is_repeat, each.unit))
        rows = np.repeat(np.arange(len(levels)), list(map(len, levels)))
        keys = keys_of(np.fromiter(chain.from_iterable(levels), np.int64), offers[rows], arms[rows])
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            self.segments.add(times[rows[part]], keys[part], sums[rows[part]], amends=amends)
        self.changes += 1
        if self.roster.size > self.pruned_size + _ROSTER_SLACK or (self.pruned_size and not self.changes % 1024):
            self._prune_roster()

    def _weighed(self, each: Observation, amends: bool) -> tuple[int, float, float]:
        """Its offer's number, its weight, and the factor that steadies that."""
        if each.propensity is None:
            return UNLISTED, 0.0, 0.0
        number_of = self.roster.known_offer if amends else self.roster.offer
        offer = UNLISTED if each.is_shortlist else number_of(each.offered)
        least = None if amends else each.least_probability
        largest = None if least is None else 1 / max(least, 1 / _LARGEST_STEADIED_WEIGHT)
        return offer, 1 / max(each.propensity, 1 / _LARGEST), self.roster.steadying(offer, largest)

    def _rewards_of(self, each: Observation) -> list[float]:
        own = {OBJECTIVE_COLUMN: each.reward, WORTH_COLUMN: each.reward if each.worth is None else each.worth}
        return [own[name] if name in own else each.metrics.get(name, 0.0) for name in self.metrics]

    def keep_metrics(self, names: Sequence[str]) -> None:
        """A new one counts as 0 so far. Until there is any, the plain reward has been the objective."""
        kept: dict[str, str | None] = {
            name: name for name in self.metrics if name in (OBJECTIVE_COLUMN, WORTH_COLUMN, PLAIN)
        }
        if names:
            kept = kept | {PLAIN: kept.get(PLAIN, OBJECTIVE_COLUMN)}
            kept |= {name: name if name in self.metrics else None for name in names if name != PLAIN}
        if list(kept) != self.metrics:
            self._set_metrics(kept)

    def _set_metrics(self, sources: Mapping[str, str | None]) -> None:
        """Each takes its sums so far from its source."""
        places = [-1 if source is None else self.metrics.index(source) for source in sources.values()]

        def changed(cells: Cells) -> Cells:
            padded = np.pad(cells.sums, ((0, 0), (0, METRIC_COLUMNS)))
            by_metric = padded[:, R:].reshape(len(padded), len(self.metrics) + 1, METRIC_COLUMNS)
            return Cells(cells.keys, np.column_stack([padded[:, :R], *(by_metric[:, place] for place in places)]))

        self._change(changed)
        self.metrics, self.bounds = list(sources), np.vstack([self.bounds, [0, 0]])[places]

    def take_objective(self, objective: Metrics) -> None:
        """Works it out for the outcomes so far. The sums of squares get an upper bound, so intervals err wide."""
        self.keep_metrics(
            [*objective, *(name for name in self.metrics if name not in (OBJECTIVE_COLUMN, WORTH_COLUMN))]
        )
        weights = np.clip([objective.get(name, 0.0) for name in self.metrics], -_LARGEST, _LARGEST)

        def changed(cells: Cells) -> Cells:
            by_metric = cells.sums[:, R:].reshape(len(cells.keys), len(weights), METRIC_COLUMNS)
            linear, squares = by_metric[:, :, :LINEAR_COLUMNS], by_metric[:, :, LINEAR_COLUMNS:]
            cells.sums[:, R : R + METRIC_COLUMNS] = np.hstack(
                [weights @ linear, (abs(weights) @ np.sqrt(squares)) ** 2]
            )
            return cells

        self._change(changed)
        self.bounds[0] = np.sort(weights[:, None] * self.bounds).sum(axis=0)

    def _prune_roster(self) -> None:
        held = [period.cells for period in (*self.totals.periods, *self.segments.periods)]
        used = np.concatenate([cells.offer for cells in held]), np.concatenate([cells.arm for cells in held])
        offers, arms = self.roster.keep_only(*used)
        self._change(
            lambda old: Cells(keys_of(old.level, offers.searchsorted(old.offer), arms.searchsorted(old.arm)), old.sums)
        )
        self.pruned_size = self.roster.size

    def _change(self, changed: Callable[[Cells], Cells]) -> None:
        self.totals.change(changed)
        self.segments.change(changed)
        self.changes += 1
