"""Whether winners are named truly and soon, with a look after every 100 outcomes."""

import argparse
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from banditd import Bandit
from banditd.engine.model.contests import Contests, Drawn
from banditd.engine.report.answer import answer
from banditd.engine.report.observations import Observation, Observations
from banditd.engine.report.tally import Tally
from banditd.features.flatten import NO_FEATURES
from banditd.records.config import BanditConfig
from banditd.records.report import Question, Report
from loadtest.script import Row, bounded, new_parser, print_table, run_parts, run_script

LOOK, USERS = 100, 1000


class World(NamedTuple):
    rates: list[float]
    rounds: int
    jump: float = 1.0
    """What multiplies every rate, after a quarter of the rounds."""
    has_users: bool = False
    """Users differ in how much they click, and ten of a thousand bring three fifths of the outcomes."""

    @property
    def arms(self) -> tuple[str, ...]:
        return tuple(f"arm{at}" for at in range(len(self.rates)))

    def visits(self, rng: np.random.Generator) -> Iterator[tuple[list[int | None], np.ndarray]]:
        """For each look: the users, and their chance of a click on each arm."""
        keenness, often = rng.gamma(0.5, 2, USERS), np.arange(1, USERS + 1) ** -1.25
        for start in range(0, self.rounds, LOOK):
            rates = np.tile(self.rates, (LOOK, 1)) * (self.jump if start >= self.rounds / 4 else 1)
            if self.has_users:
                users = rng.choice(USERS, LOOK, p=often / often.sum())
                yield users.tolist(), rates * keenness[users, None]
            else:
                yield [None] * LOOK, rates


Chooser = Callable[[World, int], Iterator[list[Observation]]]


def by_auto(world: World, seed: int) -> Iterator[list[Observation]]:
    rng, arms = np.random.default_rng([seed, 1]), world.arms
    bandit = Bandit(list(arms), seed=seed)
    for users, rates in world.visits(rng):
        made = bandit.decide_many([{}] * LOOK)
        clicks = (rng.random(LOOK) < rates[np.arange(LOOK), [arms.index(each.arm) for each in made]]).tolist()
        bandit.reward_many(made, clicks)
        least = min(made[0].probabilities.values())
        yield [
            Observation(0, NO_FEATURES, arms, each.arm, each.propensity, least, click, {}, unit=user)
            for each, click, user in zip(made, clicks, users, strict=True)
        ]


def evenly(world: World, seed: int) -> Iterator[list[Observation]]:
    """As in an A/B test's file: a user always gets the same arm."""
    rng, arms = np.random.default_rng([seed, 1]), world.arms
    assigned, chance = rng.integers(len(arms), size=USERS), 1 / len(arms)
    for users, rates in world.visits(rng):
        shown = assigned[users] if world.has_users else rng.integers(len(arms), size=LOOK)
        clicks = (rng.random(LOOK) < rates[np.arange(LOOK), shown]).tolist()
        yield [
            Observation(0, NO_FEATURES, arms, arms[arm], chance, chance, click, {}, unit=user)
            for arm, click, user in zip(shown.tolist(), clicks, users, strict=True)
        ]


def reports(world: World, chooser: Chooser, seed: int) -> Iterator[Report]:
    tally = Tally()
    for batch in chooser(world, seed):
        tally.add(Observations.of(batch))
        yield answer(tally, Question(), lambda _: None)


def contested(world: World, seed: int, *, is_even: bool = False) -> tuple[str | None, int]:
    """The winner under `decide`, and the rounds that it took. The policy has no say until then, so there is none."""
    rng, contests, arms = np.random.default_rng([seed, 1]), Contests(), world.arms
    config = BanditConfig(min_exploration=1) if is_even else BanditConfig()
    for looks, (users, rates) in zip(count(1), world.visits(rng)):
        sampled, floor = np.isin(arms, contests.to_sample(arms)), config.min_exploration
        chances = (1 - floor) * sampled / sampled.sum() + floor / len(arms)
        shown = rng.choice(len(arms), LOOK, p=chances)
        clicks = (rng.random(LOOK) < rates[np.arange(LOOK), shown]).tolist()
        rows = zip(shown.tolist(), chances[shown].tolist(), clicks, users, strict=True)
        contests.add([Drawn(arms, arms[arm], *rest) for arm, *rest in rows], config)
        if (experiment := contests.latest())["state"] != "running":
            return experiment["best_arm"], looks * LOOK
    return None, world.rounds


EQUAL = {
    "2 arms at 4%": World([0.04] * 2, 5000),
    "3 arms, 2% and then 8%": World([0.02] * 3, 5000, jump=4),
    "2 arms, a few heavy users": World([0.1] * 2, 5000, has_users=True),
}
TEN_ARMS = {
    "6%, 5% and eight at 3%": [0.06, 0.05] + [0.03] * 8,
    "6%, 4% and eight at 3%": [0.06, 0.04] + [0.03] * 8,
}


def _share(truths: Iterator[bool]) -> str:
    return f"{np.mean(list(truths)):.1%}"


def equal(options: argparse.Namespace) -> None:
    seeds, rows = range(options.first_seed, options.first_seed + options.runs), list[Row]()
    for name, world in EQUAL.items():
        row: Row = {"World": name}
        for label, chooser in ("earn", by_auto), ("An even split", evenly):
            row[label] = _share(any(each["best_arm"] for each in reports(world, chooser, seed)) for seed in seeds)
        rows.append(row | {"decide": _share(bool(contested(world, seed)[0]) for seed in seeds)})
    print_table(f"Of {options.runs} runs among equal arms, those that ever named a winner", rows)


def power(options: argparse.Namespace) -> None:
    seeds, rows = range(options.first_seed, options.first_seed + options.runs), list[Row]()
    worlds = {"3%, 4% and 6%": World([0.06, 0.04, 0.03], 20_000)}
    for name, world in (worlds | {name: World(rates, 400_000) for name, rates in TEN_ARMS.items()}).items():
        own, even = ([contested(world, seed, is_even=is_even) for seed in seeds] for is_even in (False, True))
        rounds, even_rounds = (np.mean([rounds for _, rounds in runs]) for runs in (own, even))
        right, wrong = _share(arm == "arm0" for arm, _ in own), _share(arm not in (None, "arm0") for arm, _ in own)
        rows.append(
            {"World": name, "Within": world.rounds, "Right": right, "Wrong": wrong, "Mean rounds": round(rounds)}
            | {"Over an even split's": rounds / even_rounds}
        )
    print_table(f"{options.runs} runs under decide", rows)


PARTS = {"equal": equal, "power": power}


def main() -> None:
    parser = new_parser(__doc__, PARTS)
    parser.add_argument("--runs", type=bounded(int, 1, 1000), default=200, help="seeds")
    parser.add_argument("--first-seed", type=bounded(int, 0, 1_000_000), default=0)
    with threadpool_limits(1):
        run_parts(PARTS, parser.parse_args())


if __name__ == "__main__":
    run_script(main)
