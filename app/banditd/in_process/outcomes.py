"""When a `Bandit` learns an outcome.

A server waits for the objective's metrics until the window closes. Here there is no window, so an outcome that lacks
some waits until the next decision. Once such metrics have been seen to come later, it waits for longer.
"""

from collections import OrderedDict
from collections.abc import Iterable

from banditd.engine.model.contests import Drawn
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.in_process.books import MOST_DECISIONS
from banditd.in_process.decision import LocalDecision, outcome_of
from banditd.records.config import BanditConfig
from banditd.records.events import MAX_SLOTS, Reward
from banditd.records.objective import PLAIN, PLAIN_OBJECTIVE, Metrics


class Outcomes:
    def __init__(self) -> None:
        self._waiting: OrderedDict[int, tuple[Outcome, int]] = OrderedDict()  # Each with the position when it began to.
        self._position = self._patience = 0  # Both count decisions.
        self._contested: dict[int, LocalDecision] = {}  # By key: those drawn under `decide`, and not yet learned.

    def take(
        self, rewards: Iterable[tuple[LocalDecision, Reward, bool]], model: Model, config: BanditConfig
    ) -> list[Outcome]:
        """The flag of a reward says that its slot had none before this call. Returns the outcomes that were learned."""
        awaited, is_plain = set(config.rule.awaited or [PLAIN]), config.objective == PLAIN_OBJECTIVE
        touched: dict[int, Outcome] = {}
        late: dict[int, Metrics] = {}
        for decision, reward, is_first in rewards:
            value, slot, metric = reward.value, reward.slot, reward.metric
            key = decision._showing.position * MAX_SLOTS + slot
            if outcome := touched.get(key) or (self._waiting[key][0] if key in self._waiting else None):
                touched[key] = outcome._replace(metrics=(outcome.metrics or {}) | {metric: value})
            elif is_first:
                touched[key] = outcome_of(decision, slot)._replace(reward=value, metrics={metric: value})
                if not slot and decision._plan.offer.contenders is not None:
                    self._contested[key] = decision
            else:
                late.setdefault(key, {})[metric] = value
                if metric in awaited:
                    lag = self._position - decision._showing.position
                    self._patience = min(max(self._patience, 2 * lag), MOST_DECISIONS)
        if late:
            model.memory.amend(late)
        whole = []
        for key, outcome in touched.items():
            if outcome.metrics and outcome.metrics.keys() >= awaited:
                self._waiting.pop(key, None)
                whole.append(outcome._replace(metrics=None) if is_plain and len(outcome.metrics) == 1 else outcome)
            else:
                self._waiting[key] = outcome, self._waiting.get(key, (None, self._position))[1]
        return self._learn(whole, model, config)

    def decided(self, position: int) -> None:
        self._position = position

    def close(self, model: Model, config: BanditConfig, *, waits: bool = True) -> list[Outcome]:
        """Learns those that have waited long enough, or else all."""
        due = []
        while self._waiting:
            _, since = next(iter(self._waiting.values()))
            if waits and self._position - since < self._patience:
                break
            due.append(self._waiting.popitem(last=False)[1][0])
        return self._learn(due, model, config)

    def _learn(self, outcomes: list[Outcome], model: Model, config: BanditConfig) -> list[Outcome]:
        outcomes = [each if each.metrics is None else each.under(config.objective, None) for each in outcomes]
        if outcomes:
            model.learn(outcomes)
        if self._contested:
            own = ((each, self._contested.pop(each.key)) for each in outcomes if each.key in self._contested)
            model.contests.add([_drawn(outcome, decision, config) for outcome, decision in own], config)
        return outcomes


def _drawn(outcome: Outcome, decision: LocalDecision, config: BanditConfig) -> Drawn:
    (lowest, highest), prices = config.reward_range, decision._plan.offer.prices
    value, cost = (1.0, 0.0) if prices is None else prices[:, decision._slate.slots[0].arm].tolist()
    worth, unit = value * min(max(outcome.reward, lowest), highest) - cost, decision._showing.unit or None
    return Drawn(outcome.offered, outcome.offered[outcome.arm], outcome.propensity, worth, unit)
