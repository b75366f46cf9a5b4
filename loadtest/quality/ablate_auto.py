"""What each part of `auto` is worth: a run with and without it, on a stream where it should matter."""

import argparse
from dataclasses import replace
from functools import cache
from statistics import mean, stdev
from typing import NamedTuple
from unittest.mock import patch

from banditd.offline.replay.run import run
from banditd.offline.streams.registry import load_stream
from banditd.policies.auto.policy import Auto
from banditd.policies.auto.recipe import Recipe
from banditd.records.config import BanditConfig


class Case(NamedTuple):
    stream: str
    rounds: int
    drift_every: int | None = None

    def __str__(self) -> str:
        return f"{self.stream}, {self.rounds:,}" + (", one drift" if self.drift_every else "")


WHOLE = Recipe()
COVERTYPE, DRIFT = Case("covertype", 40_000), Case("covertype", 40_000, 20_000)
CLICKS, CATALOG = Case("covertype-clicks", 100_000), Case("catalog", 30_000)
MUSHROOM = Case("mushroom", 10_000)


def without(name: str) -> Recipe:
    return replace(WHOLE, members=tuple(member for member in WHOLE.members if member.name != name))


def every_member(**changes: float) -> Recipe:
    return replace(WHOLE, members=tuple(replace(member, **changes) for member in WHOLE.members))


PARTS = {
    "small member": (without("small"), CLICKS._replace(rounds=581_012)),
    "linear member": (without("linear"), CLICKS),
    "deep member": (without("deep"), COVERTYPE),
    "quantile bins": (replace(WHOLE, bins=0), COVERTYPE),
    "replay beyond one": (replace(WHOLE, fewest_replays=1, most_replays=1), COVERTYPE),
    "weight averaging": (every_member(averaged_share=0), COVERTYPE),
    "priors": (every_member(prior=0), CLICKS),
    "ridge member": (replace(WHOLE, has_ridge=False), MUSHROOM),
    "exploration bonus": (replace(WHOLE, bonus_deviations=0), MUSHROOM),
    "all exploration": (replace(WHOLE, greed=1e12, bonus_deviations=0), MUSHROOM),
    "change detection": (replace(WHOLE, detects_change=False), DRIFT),
    "arm features": (replace(WHOLE, reads_arm_features=False), CATALOG),
}
stream_named = cache(load_stream)


@cache
def regret(recipe: Recipe, case: Case, runs: int) -> str:
    config = BanditConfig.from_fields({"policy": {"name": "auto"}})
    with patch.object(Auto, "recipe", recipe):
        regrets = [
            run(stream_named(case.stream), config, rounds=case.rounds, seed=seed, drift_every=case.drift_every).regret
            for seed in range(runs)
        ]
    return f"{mean(regrets):,.0f} ± {stdev(regrets):,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, choices=range(2, 101), metavar="N", help="seeds, from 2")
    runs = parser.parse_args().runs
    print("| Part | Stream, rounds | Regret with it | Without it |\n| --- | --- | --- | --- |")
    for part, (recipe, case) in PARTS.items():
        print(f"| {part} | {case} | {regret(WHOLE, case, runs)} | {regret(recipe, case, runs)} |", flush=True)


if __name__ == "__main__":
    main()
