"""A log as batches of whole decisions, in the form that models and estimators take."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from banditd.engine.deciding.offer import Offer
from banditd.engine.model.outcome import Outcome
from banditd.features.flatten import Features, flatten
from banditd.features.rows import starts_of
from banditd.offline.logs.base import Row
from banditd.offline.logs.survey import Offers, Survey

SLATE_WINDOW = 10_000
"""The slots of a slate settle at different times. They are joined if fewer decisions than this lie between."""
# Models learn after each batch, so they lag the log by at most this share of it.
_LAG, _FEWEST_ROWS, _MOST_ROWS = 0.02, 8, 512


class Batch(NamedTuple):
    """n rows, with m offered arms among them."""

    contexts: list[Features]
    offers: list[Offer]
    outcomes: list[Outcome]  # Rewards are scaled to [0, 1].
    reward: np.ndarray  # [n]
    propensity: np.ndarray  # [n]
    stands_for: np.ndarray  # [n]
    first_rows: np.ndarray  # int [decisions]
    starts: np.ndarray  # int [n + 1]: each row's span of the m
    played: np.ndarray  # int [n]: the logged arm's index among the m
    untried: np.ndarray  # bool [m]: the log gave the arm no chance, or never played it

    def row_sums(self, of_arms: np.ndarray) -> np.ndarray:  # [m] to [n]
        return np.add.reduceat(of_arms, self.starts[:-1])


def reward_range(found: Survey) -> tuple[float, float]:
    if found.lowest < found.highest:
        return found.lowest, found.highest
    return min(found.lowest, 0.0), max(found.highest, 1.0)


def batches(rows: Iterable[Row], found: Survey) -> Iterator[Batch]:
    waiting: list[list[Row]] = []
    done = count = 0
    for decision in _slates(rows) if found.has_slates else ([row] for row in rows):
        waiting.append(decision)
        count += len(decision)
        if count >= min(max(done * _LAG, _FEWEST_ROWS), _MOST_ROWS):
            yield _batch(waiting, found)
            waiting, done, count = [], done + count, 0
    if waiting:
        yield _batch(waiting, found)


def _slates(rows: Iterable[Row]) -> Iterator[list[Row]]:
    slates: OrderedDict[str | int, list[Row]] = OrderedDict()
    for row in rows:
        key = row.outcome.id or row.line
        # A caller may use a decision id again once its window has closed.
        if any(other.outcome.slot == row.outcome.slot for other in slates.get(key, ())):
            yield slates.pop(key)
        slates.setdefault(key, []).append(row)
        if len(slates) > SLATE_WINDOW:
            yield slates.popitem(last=False)[1]
    yield from slates.values()


def _batch(decisions: list[list[Row]], found: Survey) -> Batch:
    rows, reader = list(chain.from_iterable(decisions)), Offers()
    lowest, highest = reward_range(found)
    offers, outcomes, untried = [], [], []
    for _, logged, _ in rows:
        assert logged.propensity
        offers.append(offer := reader.of(logged))
        arm, reward = offer.ids.index(str(logged.arm)), (logged.reward - lowest) / (highest - lowest)
        context = flatten(logged.context)
        outcomes.append(
            Outcome(context, offer.ids, arm, offer.features_of(arm), logged.propensity, [], reward, logged.slot)
        )
        if logged.probabilities:
            untried += [not chance for chance in logged.probabilities]
        elif logged.propensity >= 1:
            untried += [at != arm for at in range(len(offer.ids))]
        else:
            untried += [found.played is not None and name not in found.played for name in offer.ids]
    starts = starts_of([len(offer.ids) for offer in offers])
    return Batch(
        contexts=[outcome.context for outcome in outcomes],
        offers=offers,
        outcomes=outcomes,
        reward=np.array([outcome.reward for outcome in outcomes]),
        propensity=np.array([outcome.propensity for outcome in outcomes]),
        stands_for=np.array([row.stands_for for row in rows]),
        first_rows=starts_of(list(map(len, decisions)))[:-1],
        starts=starts,
        played=starts[:-1] + [outcome.arm for outcome in outcomes],
        untried=np.array(untried),
    )
