"""Whether the report tells the truth, on simulated traffic that `auto` steers.

A visitor's device decides which arm is best, being a member lifts every arm alike, and the rest is noise.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from banditd import Bandit
from banditd.engine.report.answer import answer
from banditd.engine.report.observations import Observation, Observations
from banditd.engine.report.tally import Tally
from banditd.features.flatten import flatten
from banditd.records.report import Question, Report
from banditd.records.state import pack, unpack
from loadtest.script import Row, bounded, new_parser, print_table, run_parts, run_script

ARMS, DEVICES = ("a", "b", "c"), ("phone", "desktop")
BATCH = 200


class World(NamedTuple):
    rates: list[list[float]]
    """By device and arm, for a visitor who is no member."""
    rounds: int
    min_exploration: float = 0.002
    has_turnover: bool = False
    """The last arm is on offer only in the second half, when every rate is half as high again."""


BY_DEVICE, EQUAL = [[0.4, 0.2, 0.25], [0.1, 0.35, 0.2]], [[0.2] * 3] * 2
WORLDS = {
    "by device": World(BY_DEVICE, 4000),
    "by device, min_exploration 0.2": World(BY_DEVICE, 4000, min_exploration=0.2),
    "by device, rare clicks": World([[0.04, 0.01, 0.02], [0.01, 0.04, 0.02]], 8000),
    "equal": World(EQUAL, 2000),
    "equal, min_exploration 1": World(EQUAL, 2000, min_exploration=1),
    "equal, one comes in a good season": World(EQUAL, 2000, has_turnover=True),
}


def played(world: World, seed: int) -> tuple[Tally, dict[str, float]]:
    """Also each arm's true mean, over the decisions that offered it."""
    rng, bandit, tally = (
        np.random.default_rng([seed, 1]),
        Bandit(seed=seed, min_exploration=world.min_exploration),
        Tally(),
    )
    truths: dict[str, list[float]] = {arm: [] for arm in ARMS}
    for start in range(0, world.rounds, BATCH):
        is_late = start >= world.rounds / 2
        arms = ARMS[:-1] if world.has_turnover and not is_late else ARMS
        device, member = rng.integers(2, size=(2, BATCH))
        rates = np.array(world.rates)[device] * (1 + 0.5 * member[:, None]) * (1 + 0.5 * (world.has_turnover * is_late))
        contexts = [
            {"device": DEVICES[own], "member": bool(is_member), "colour": f"c{rng.integers(6)}", "age": rng.random()}
            for own, is_member in zip(device, member, strict=True)
        ]
        made = bandit.decide_many({"context": context, "arms": list(arms)} for context in contexts)
        clicks = (rng.random(BATCH) < rates[np.arange(BATCH), [ARMS.index(each.arm) for each in made]]).tolist()
        bandit.reward_many(made, clicks)
        tally.add(
            Observations.of(
                [
                    Observation(
                        start,
                        flatten(context),
                        arms,
                        each.arm,
                        each.propensity,
                        min(each.probabilities.values()),
                        click,
                        {},
                    )
                    for context, each, click in zip(contexts, made, clicks, strict=True)
                ]
            )
        )
        for at, arm in enumerate(arms):
            truths[arm].append(rates[:, at].mean())
    return tally, {arm: float(np.mean(means)) for arm, means in truths.items()}


def verdicts(world: World, seed: int) -> dict[str, list[bool]]:
    tally, truths = played(world, seed)
    report, rates = answer(tally, Question(by="device"), lambda _: None), np.array(world.rates)
    found = {
        "Intervals that cover": list(_covers(report, truths.__getitem__)),
        "Names a winner": [bool(report["best_arm"])],
    }
    named = [(DEVICES.index(each["segment"]), each["best_arm"]) for each in report["segments"]]
    found["Segments with a winner"] = [bool(arm) for _, arm in named]
    found["With a wrong one"] = [bool(arm) and (rates[at] >= rates[at, ARMS.index(arm)]).sum() > 1 for at, arm in named]
    first, second = report["importance"][:2]
    found["Device first"] = [first["feature"] == "device" and first["value"] > second["value"]]
    if not world.has_turnover:
        found["In segments"] = [
            covers
            for (at, _), segment in zip(named, report["segments"], strict=True)
            for covers in _covers(segment, lambda arm, at=at: 1.25 * rates[at, ARMS.index(arm)])
        ]
    return found


def _covers(part: Report, truth: Callable[[str], float]) -> Iterator[bool]:
    for arm in part["arms"]:
        yield arm["if_always_shown"]["low"] <= truth(arm["arm"]) <= arm["if_always_shown"]["high"]


def truth(options: argparse.Namespace) -> None:
    rows: list[Row] = []
    for name, world in WORLDS.items():
        runs = [verdicts(world, seed) for seed in range(options.runs)]
        shares = {key: f"{np.mean([each for run in runs for each in run[key]]):.1%}" for key in runs[0]}
        rows.append(
            {
                "World": name,
                "Rounds": world.rounds,
            }
            | shares
        )
    print_table(f"{options.runs} runs of each world", rows)


def speed(options: argparse.Namespace) -> None:
    rows: list[Row] = []
    for name, tests, arms in (("10 arms", 1, 10), ("5,000 tests of 3 headlines", 5000, 3)):
        rng, tally, adding = np.random.default_rng(0), Tally(), 0.0
        for start in range(0, options.outcomes, BATCH):
            offered = tuple(f"{start * tests // options.outcomes}-{arm}" for arm in range(arms))
            batch = []
            for row in rng.integers(1000, size=(BATCH, 13)).tolist():
                context = {f"f{at}": value if at % 2 else f"v{value % 8}" for at, value in enumerate(row[1:])}
                arm, reward = offered[row[0] % arms], float(rng.random() < 0.05)
                batch.append(Observation(10 * start, flatten(context), offered, arm, 1 / arms, 1 / arms, reward, {}))
            began = time.perf_counter()
            tally.add(Observations.of(batch))
            adding += time.perf_counter() - began
        data, restored = pack(tally.state(full=True)), Tally()
        began = time.perf_counter()
        restored.restore(unpack(data, name))
        report = answer(restored, Question(by="f1"), lambda _: None)
        rows.append(
            {
                "Bandit": name,
                "Outcomes covered": report["outcomes"],
                "Answer, s": time.perf_counter() - began,
                "Stored, MB": len(data) / 1e6,
                "Learner, µs an outcome": 1e6 * adding / options.outcomes,
            }
        )
    print_table(f"{options.outcomes:,} outcomes with 12 features, 100 a simulated second", rows)


PARTS = {"truth": truth, "speed": speed}


def main() -> None:
    parser = new_parser(__doc__, PARTS)
    parser.add_argument("--runs", type=bounded(int, 1, 1000), default=200, help="seeds")
    parser.add_argument("--outcomes", type=bounded(int, BATCH, 10_000_000), default=1_000_000, help="to time on")
    with threadpool_limits(1):
        run_parts(PARTS, parser.parse_args())


if __name__ == "__main__":
    run_script(main)
