"""Answers a question from a tally."""

from collections.abc import Callable
from datetime import datetime

import numpy as np

from banditd.engine.report.cells import Cells, keys_of
from banditd.engine.report.history import History
from banditd.engine.report.importance import importance_of
from banditd.engine.report.levels import LEVELS, MOST_FEATURES
from banditd.engine.report.roster import UNLISTED
from banditd.engine.report.tally import OBJECTIVE_COLUMN, WORTH_COLUMN, Tally
from banditd.engine.report.winners import OFFERED, Standing, completed, groups_of, standings
from banditd.estimators.arm_values import (
    LINEAR_COLUMNS,
    METRIC_COLUMNS,
    SHOWN,
    WEIGHED,
    Means,
    R,
    W,
    interval_of,
    means_of,
    ratio,
)
from banditd.estimators.sequence import ERROR_RATE
from banditd.records.errors import Invalid, quoted
from banditd.records.objective import PLAIN
from banditd.records.report import OBJECTIVE, WORTH, ArmReport, Feature, Importance, Question, Report, Segment

_PUBLIC_NAMES = {OBJECTIVE_COLUMN: OBJECTIVE, WORTH_COLUMN: WORTH}
# A figure needs the worth of this many outcomes, and of the larger number if their weights are very uneven.
_FEWEST_FOR_A_FIGURE = 10, 30
_LARGEST_ERROR_SHARE = 1 / 3  # Of the usual reward, or of its own.


def answer(tally: Tally, question: Question, as_datetime: Callable[[int], datetime | None]) -> Report:
    scope = _Scope(tally, question)
    (totals, since), (levels, segments_since) = scope.cells(tally.totals), scope.cells(tally.segments)
    outcomes = np.bincount(levels.level, levels.sums[:, SHOWN], len(tally.levels.features) * LEVELS).reshape(-1, LEVELS)
    features: list[Feature] = []
    importance: list[Importance] = []
    asked: tuple[Cells, list[str]] | None = None
    for place, feature in enumerate(tally.levels.features):
        parts = feature.segments(outcomes[place])
        if len(parts) > 1 or (parts and feature.name == question.by):
            cells = completed(_segmented(levels, place, list(parts.values())), tally.roster)
            features.append({"name": feature.name, "kind": "number" if feature.is_number else "category"})
            importance.append({"feature": feature.name, "value": importance_of(scope.oriented(cells))})
            if feature.name == question.by:
                asked = cells, list(parts)
    steering = {each["feature"] for each in importance if each["value"]}

    totals = completed(totals, tally.roster)
    arms = sorted(scope.arm_reports(totals).get(0, []), key=lambda each: each["arm"] != question.arm)
    groups = dict(list(groups_of(totals, tally.roster).items())[: question.limit])
    fields = [np.unique(totals.arm).tolist(), *(tally.roster.offers[offer] for offer in groups)]
    found = standings(scope.oriented(totals), [(0, each) for each in fields], scope.bounds, is_steered=bool(steering))
    best_arm, *best_of_groups = scope.judge(arms, scope.with_proven(found, fields))
    return {
        "metric": scope.metric,
        "metrics": scope.metrics,
        "direction": scope.direction,
        "outcomes": round(totals.sums[:, SHOWN].sum()),
        "since": None if since is None else as_datetime(since),
        "segments_since": None if segments_since is None else as_datetime(segments_since),
        "arm_count": len(arms),
        "arms": arms[: question.limit],
        "best_arm": best_arm,
        "groups": [
            {
                "arms": [tally.roster.arms[arm] for arm in tally.roster.offers[offer]],
                "outcomes": count,
                "best_arm": best,
            }
            for (offer, count), best in zip(groups.items(), best_of_groups, strict=True)
        ],
        "segments": scope.segments(*asked, is_steered=bool(steering - {question.by})) if asked else [],
        "importance": sorted(importance, key=lambda each: -each["value"]),
        "features": features,
        "example_context": tally.levels.example(outcomes),
    }


def _segmented(levels: Cells, feature: int, parts: list[list[int]]) -> Cells:
    """One feature's cells, with each segment's number as their level."""
    segment_of = np.zeros(LEVELS, np.int64)
    for number, part in enumerate(parts):
        segment_of[part] = number
    own = levels.where(levels.level // LEVELS == feature)
    return Cells.summed(keys_of(segment_of[own.level % LEVELS], own.offer, own.arm), own.sums)


def _is_mostly_luck(arms: Cells, means: Means) -> np.ndarray:
    shown = arms.sums[:, SHOWN]
    outcomes, earned, spread = (
        np.bincount(arms.level, each) for each in (shown, arms.sums[:, R], shown * means.spread)
    )
    usual, spread = (ratio(each, outcomes)[arms.level] for each in (abs(earned) / means.span, spread))
    # An arm with no click yet shows no spread of its own. A metric that may be negative can average 0.
    error = np.sqrt(np.maximum(means.variance, spread / means.size))
    is_few = means.size.round() < np.clip(arms.sums[:, WEIGHED] / 2, *_FEWEST_FOR_A_FIGURE)
    return np.asarray(
        is_few | (error > _LARGEST_ERROR_SHARE * np.maximum.reduce([usual, spread, abs(means.value) / means.span]))
    )


class _Scope:
    """The metric, span and arms that a question is about."""

    def __init__(self, tally: Tally, question: Question) -> None:
        self._roster, self._question = tally.roster, question
        places = {_PUBLIC_NAMES.get(name, name): place for place, name in enumerate(tally.metrics)}
        self.metric = question.metric or OBJECTIVE
        self.metrics = [name for name, place in places.items() if name != PLAIN or tally.bounds[place].any()]
        place = ({PLAIN: 0} | places).get(question.metric) if question.metric else 0
        if place is None:
            raise Invalid(f"There is no metric {quoted(self.metric)}. The metrics are {_listed(self.metrics)}.")
        features = [feature.name for feature in tally.levels.features]
        if question.by is not None and question.by not in features and tally.totals.periods:
            limit = f" Only the first {MOST_FEATURES} seen are followed." * (len(features) == MOST_FEATURES)
            raise Invalid(
                f"There are no segments by {quoted(question.by)}. The features are {_listed(features)}.{limit}"
            )
        if question.arm is not None and question.arm not in tally.roster.arm_numbers:
            raise Invalid(f"The report has no outcome that offered the arm {quoted(question.arm)}.")
        self._columns = [*range(R), *range(R + place * METRIC_COLUMNS, R + (place + 1) * METRIC_COLUMNS)]
        self.bounds = tuple(tally.bounds[place].tolist())
        self.direction = question.direction or ("up" if tally.metrics[place] in _PUBLIC_NAMES else None)
        is_contested = place == places.get(WORTH, 0) and question.since is None
        self._proven = tally.proven if is_contested else []

    def oriented(self, cells: Cells) -> Cells:
        """With more of the metric being better."""
        if self.direction != "down":
            return cells
        sums = cells.sums.copy()
        sums[:, R : R + LINEAR_COLUMNS] *= -1
        return Cells(cells.keys, sums)

    def with_proven(self, found: list[Standing], fields: list[list[int]]) -> list[Standing]:
        """A contest's proof stands after the losers have stopped being shown, unless another arm's replaces it."""
        numbers = self._roster.arm_numbers
        proven = {frozenset(map(numbers.get, arms)): numbers.get(winner) for winner, *arms in self._proven}
        return [
            own._replace(winner=proven.get(frozenset(field))) if own.winner is None else own
            for own, field in zip(found, fields, strict=True)
        ]

    def judge(self, reports: list[ArmReport], found: list[Standing]) -> list[str | None]:
        """Gives each winner, and notes in the arms' reports how they stand. An arm goes by its first standing."""
        by_number = {self._roster.arm_numbers[each["arm"]]: each for each in reports}
        for winner, chances in reversed(found):
            best = by_number[winner]["if_always_shown"] if winner in by_number else None
            for arm in chances.keys() & by_number.keys():
                report = by_number[arm]
                report["chance_best"] = chances[arm]
                # A beaten arm whose figure is on top has had a lucky reward with a heavy weight.
                if arm != winner and best and (own := report["if_always_shown"]):
                    is_on_top = (own["value"] > best["value"]) != (self.direction == "down")
                    report["too_little_data"] |= is_on_top and own["low"] <= best["high"] and best["low"] <= own["high"]
        return [None if each.winner is None else self._roster.arms[each.winner] for each in found]

    def cells(self, history: History) -> tuple[Cells, int | None]:
        """And the time of the earliest outcome in them."""
        periods = history.since(self._question.since)
        empty = Cells(np.zeros(0, np.int64), np.zeros((0, len(self._columns))))
        cells = Cells.merged([empty, *(Cells(each.cells.keys, each.cells.sums[:, self._columns]) for each in periods)])
        if self._question.arm is not None:
            asked = self._roster.arm_numbers[self._question.arm]
            offers = [number for number, arms in enumerate(self._roster.offers) if asked in arms]
            arms = [asked, *(arm for offer in offers for arm in self._roster.offers[offer])]
            cells = cells.where(np.isin(cells.offer, offers) | (cells.offer == UNLISTED) & np.isin(cells.arm, arms))
        return cells, periods[0].first if periods else None

    def arm_reports(self, cells: Cells) -> dict[int, list[ArmReport]]:
        """By level, the most shown first."""
        arms = cells.by_arm()
        arms = arms.where(np.argsort(-arms.sums[:, SHOWN], kind="stable")[: np.count_nonzero(arms.sums[:, SHOWN])])
        unlisted = Cells(cells.keys, cells.sums[:, W] * (cells.offer == UNLISTED)).by_arm().at(arms.keys)
        means = means_of(arms.sums, arms.sums[:, OFFERED] + unlisted, self.bounds)
        columns = (
            arms.level,
            arms.arm,
            arms.sums[:, SHOWN],
            ratio(arms.sums[:, R], arms.sums[:, SHOWN]),
            arms.sums[:, W],
            _is_mostly_luck(arms, means),
            means.value,
            *interval_of(means, self.bounds),
        )
        reports: dict[int, list[ArmReport]] = {}
        for level, arm, shown, mean, weight, is_luck, value, low, high in zip(
            *map(np.ndarray.tolist, columns), strict=True
        ):
            report = ArmReport(
                arm=self._roster.arms[arm],
                shown=round(shown),
                mean=mean,
                if_always_shown=None,
                too_little_data=bool(weight) and is_luck,
                chance_best=None,
            )
            if weight:
                report["if_always_shown"] = {"value": value, "low": low, "high": high}
            reports.setdefault(level, []).append(report)
        return reports

    def segments(self, cells: Cells, names: list[str], *, is_steered: bool) -> list[Segment]:
        reports, by_arm = self.arm_reports(cells), cells.by_arm()
        comparisons = [(level, by_arm.arm[by_arm.level == level].tolist()) for level in range(len(names))]
        # Each segment is one more chance of a false winner, so they share the error rate.
        found = standings(
            self.oriented(cells), comparisons, self.bounds, is_steered=is_steered, error_rate=ERROR_RATE / len(names)
        )
        return [
            {
                "segment": names[level],
                "outcomes": sum(report["shown"] for report in reports[level]),
                "best_arm": self.judge(reports[level], [standing])[0],
                "arms": reports[level][: self._question.limit],
            }
            for level, standing in enumerate(found)
        ]


def _listed(names: list[str]) -> str:
    return ", ".join(map(quoted, names)) or "none"
