"""The running sums behind a report. They outlive the log, and take a few megabytes at most."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from banditd.engine.model.outcome import metric_column
from banditd.engine.report.cells import Cells, keys_of
from banditd.engine.report.history import History
from banditd.engine.report.levels import FEWEST_TO_NAME, Levels
from banditd.engine.report.observations import Observations
from banditd.engine.report.roster import UNLISTED, Roster
from banditd.estimators.arm_values import LINEAR_COLUMNS, METRIC_COLUMNS, R, terms
from banditd.estimators.repeats import Repeats
from banditd.records.objective import PLAIN, Metrics
from banditd.records.state import Stateful

# No metric can have these names.
OBJECTIVE_COLUMN, WORTH_COLUMN = "", "\n"
_MOST_BYTES = 4 << 20
_LARGEST = 1e30
_LARGEST_STEADIED_WEIGHT = 1e5
_ROSTER_SLACK = 10_000
_ROWS_AT_ONCE = 8192


class Tally(Stateful):
    training = ("totals", "segments", "levels", "roster", "metrics", "bounds", "changes", "pruned_size", "proven")

    def __init__(self, most_bytes: int = _MOST_BYTES, fewest_to_name: int = FEWEST_TO_NAME) -> None:
        self.totals, self.segments = History(most_bytes), History(most_bytes)
        self.levels, self.roster = Levels(fewest_to_name), Roster()
        self.metrics = [OBJECTIVE_COLUMN]
        self.bounds = np.zeros((1, 2))
        """Each metric's lowest and highest value, with 0 between them."""
        self.changes = self.pruned_size = 0
        self.proven: list[list[str]] = []
        """As `Contests.winners` gives them."""
        self.repeats = Repeats()
        """Not in its state, since only adding needs it, and a report reads that state whole."""

    def add(self, batch: Observations, *, amends: bool = False) -> None:
        """With `amends`, they bring further metrics of outcomes that have been added."""
        if not len(batch.time) or (amends and not self.totals.periods):
            return
        if WORTH_COLUMN not in self.metrics and not np.isnan(batch.worth).all():
            self._set_metrics(dict(zip(self.metrics, self.metrics, strict=True)) | {WORTH_COLUMN: OBJECTIVE_COLUMN})
        offers, weights, factors = self._weighed(batch, amends)
        numbers = {arm: self.roster.arm(arm) for arm in dict.fromkeys(batch.arm)}
        keys = keys_of(0, offers, np.array(list(map(numbers.__getitem__, batch.arm))))
        rewards = np.column_stack([_rewards_of(batch, name) for name in self.metrics]).clip(-_LARGEST, _LARGEST)
        self.bounds = np.column_stack(
            [np.minimum(self.bounds[:, 0], rewards.min(0)), np.maximum(self.bounds[:, 1], rewards.max(0))]
        )
        units = [unit if weight else None for unit, weight in zip(batch.unit, weights.tolist(), strict=True)]
        sums = terms(weights, weights * factors, rewards, self.repeats.add(units, batch.arm, rewards, amends=amends))
        if amends:
            sums[:, :R] = 0
        self.totals.add(batch.time, sums, np.arange(len(keys)), keys, amends=amends)
        self._add_segments(batch, keys, sums, amends)
        self.changes += 1
        if self.roster.size > self.pruned_size + _ROSTER_SLACK or (self.pruned_size and not self.changes % 1024):
            self._prune_roster()

    def _weighed(self, batch: Observations, amends: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each outcome's offer, its weight, and the factor that steadies that."""
        count, is_weighed = len(batch.time), ~np.isnan(batch.propensity)
        offers, weights, factors = np.full(count, UNLISTED), np.zeros(count), np.zeros(count)
        listed = np.flatnonzero(is_weighed & ~batch.is_shortlist)
        number_of = self.roster.known_offer if amends else self.roster.offer
        offers[listed] = [number_of(batch.offered[row]) for row in listed.tolist()]
        weights[is_weighed] = 1 / np.maximum(batch.propensity[is_weighed], 1 / _LARGEST)
        largest = 1 / np.maximum(batch.least_probability[is_weighed], 1 / _LARGEST_STEADIED_WEIGHT)
        factors[is_weighed] = self.roster.steadying(offers[is_weighed], np.zeros(len(largest)) if amends else largest)
        return offers, weights, factors

    def _add_segments(self, batch: Observations, keys: np.ndarray, sums: np.ndarray, amends: bool) -> None:
        kept = np.flatnonzero(~batch.is_shortlist)  # A large catalogue's arms are too many to count by segment.
        contexts, units = [batch.context[row] for row in kept.tolist()], [batch.unit[row] for row in kept.tolist()]
        places, levels = self.levels.of(contexts, units, counts=not amends)
        for start in range(0, len(places), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            rows = kept[places[part]]
            self.segments.add(batch.time, sums, rows, keys_of(levels[part], 0, 0) | keys[rows], amends=amends)

    def take_proven(self, proven: list[list[str]]) -> None:
        self.changes += proven != self.proven
        self.proven = proven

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
        self.repeats.combine(np.eye(len(self.metrics), len(self.metrics) + 1)[:, places])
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
                [weights @ linear, (abs(weights) @ np.sqrt(squares.clip(0))) ** 2]
            )
            return cells

        self._change(changed)
        self.repeats.combine(np.column_stack([weights, np.eye(len(weights))[:, 1:]]))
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


def _rewards_of(batch: Observations, name: str) -> np.ndarray:
    if name == OBJECTIVE_COLUMN:
        return batch.reward
    if name == WORTH_COLUMN:
        return np.where(np.isnan(batch.worth), batch.reward, batch.worth)
    return metric_column(name, batch.metrics, batch.plain_reward)
