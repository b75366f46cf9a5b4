"""`goal: decide`: a contest for each set of arms that is on offer together."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from banditd.engine.model.contest import Contest, Shown
from banditd.estimators.repeats import Repeats
from banditd.records.config import BanditConfig
from banditd.records.report import Experiment
from banditd.records.state import State, Stateful

_MOST_PLACES = 10_000
# Where each request brings its own mix of the same arms, no contest would ever end. So only this many may overlap.
_MOST_OVERLAPPING = 64
_LARGEST = 1e30
Arms = tuple[str, ...]
"""In sorted order."""


class Drawn(NamedTuple):
    """The outcome of a first slot that was freshly drawn."""

    offered: tuple[str, ...]
    arm: str
    propensity: float
    reward: float
    """Its worth, where arms have values or costs."""
    unit: str | int | None


class _Sampled(NamedTuple):
    leader: str
    arms: list[str]


class Contests(Stateful):
    def __init__(self) -> None:
        self._contests: dict[Arms, Contest] = {}  # The latest to have had outcomes is last.
        self._sampled: dict[Arms, _Sampled] = {}  # All that deciding reads of them.
        self._repeats, self._bounds = Repeats(), (0.0, 0.0)
        self._index()

    def _index(self) -> None:
        self._latest_with: dict[str, Arms] = {}
        self._places = self._overlapping = 0
        for arms in self._sampled:
            self._count_in(arms)
            self._latest_with.update(dict.fromkeys(arms, arms))

    def _count_in(self, arms: Arms) -> None:
        self._overlapping += not self._latest_with.keys().isdisjoint(arms)
        self._places += len(arms)

    def __bool__(self) -> bool:
        return bool(self._sampled)

    def _admits(self, arms: Arms) -> bool:
        return len(arms) > 1 and (self._overlapping < _MOST_OVERLAPPING or self._latest_with.keys().isdisjoint(arms))

    def _wider(self, arms: Arms) -> Arms | None:
        """Where arms other than the leader have left the offer, the rest keep the evidence of this contest."""
        wider = self._latest_with.get(arms[0])
        return wider if wider and self._sampled[wider].leader in arms and set(wider).issuperset(arms) else None

    def to_sample(self, offered: Iterable[str]) -> Sequence[str]:
        """The arms to draw among, evenly. Empty where the policy is to decide."""
        if own := self._sampled.get(arms := tuple(sorted(offered))):
            return own.arms
        if not self._admits(arms):
            return ()
        left = [arm for arm in self._sampled[wider].arms if arm in arms] if (wider := self._wider(arms)) else arms
        return left if len(left) > 1 else ()

    def add(self, outcomes: Sequence[Drawn], config: BanditConfig) -> None:
        by_offer: dict[tuple[str, ...], list[Drawn]] = {}
        for each in outcomes:
            if each.propensity < 1:  # Under a stop, no other arm had a chance.
                by_offer.setdefault(each.offered, []).append(each)
        for offered, own in by_offer.items():
            arms = tuple(sorted(offered))
            if contest := self._contests.pop(arms, None) or self._opened(arms):
                if contest.state == "running":
                    self._count(contest, own, config)
                contest.reopen_for(config.min_effect)
                self._sampled.pop(arms, None)
                self._contests[arms], self._sampled[arms] = contest, _Sampled(contest.contenders[0], contest.to_sample)
                self._latest_with.update(dict.fromkeys(arms, arms))
        if self._places > 2 * _MOST_PLACES:
            while self._places > _MOST_PLACES and len(self._contests) > 1:
                del self._contests[oldest := next(iter(self._contests))], self._sampled[oldest]
                self._places -= len(oldest)
            self._index()

    def _opened(self, arms: Arms) -> Contest | None:
        if not self._admits(arms):
            return None
        self._count_in(arms)
        return self._contests[wider].narrowed(list(arms)) if (wider := self._wider(arms)) else Contest.among(list(arms))

    def _count(self, contest: Contest, outcomes: list[Drawn], config: BanditConfig) -> None:
        _, shown, propensities, values, units = zip(*outcomes, strict=True)
        rewards = np.array(values, np.float64).clip(-_LARGEST, _LARGEST)[:, None]
        self._bounds = min(self._bounds[0], float(rewards.min())), max(self._bounds[1], float(rewards.max()))
        repeats = self._repeats.add(units, shown, rewards)
        contest.add(Shown(shown, np.array(propensities), rewards, repeats), self._bounds, config)

    @property
    def winners(self) -> list[list[str]]:
        """For each contest that has one: its winner, and then all its arms."""
        return [[each.contenders[0], *each.arms] for each in self._contests.values() if each.state == "proven"]

    def latest(self) -> Experiment | None:
        """The contest of the latest outcome."""
        return next((each.described() for each in reversed(self._contests.values())), None)

    def state(self, *, full: bool) -> State:
        state: State = {"sampled": list(self._sampled.items())}
        if full:
            contests = [vars(each) for each in self._contests.values()]
            state |= {"contests": contests, "repeats": self._repeats.state(full=True), "bounds": self._bounds}
        return state

    def restore(self, state: State) -> None:
        self._sampled = {tuple(arms): _Sampled(*own) for arms, own in state["sampled"]}
        if "contests" in state:
            self._contests = {tuple(each["arms"]): Contest(**each) for each in state["contests"]}
            self._repeats.restore(state["repeats"])
            self._bounds = tuple(state["bounds"])
        self._index()
