"""How soon a guardrail stops harm, how often it stops a harmless policy, and whether the ramp then ends.

Each unit comes once. The learner's own code reads the evidence and changes the rollout, after every 100 outcomes.
"""

import argparse
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from banditd.engine.joining.columns import Columns
from banditd.engine.rollout.watch import RolloutWatch
from banditd.records.config import BanditConfig
from banditd.records.events import KEY_GROUPS
from banditd.service.rollout.changes import next_config, succeeding
from banditd.service.rollout.readings import states_of
from loadtest.script import Row, bounded, new_parser, print_table, run_parts, run_script

LOOK, USUAL, HARMFUL, LIMIT = 100, 0.01, 0.05, 0.005
_MS_A_LOOK, _WINDOW_SECONDS = 60_000, 600
_CALM_UNITS = 100_000


class Run(NamedTuple):
    config: BanditConfig
    units: int


def play(seed: int, rate_after: Callable[[int], float], most: int, **fields: object) -> Run:
    """Until a stop, the ramp's last step or `most` units. `rate_after` gives the policy's rate of unsubscribes."""
    rng, watch = np.random.default_rng(seed), RolloutWatch()
    fields |= {"guardrails": {"unsubscribe": {"max_rise": LIMIT}}, "feedback": {"window_seconds": _WINDOW_SECONDS}}
    config, now = succeeding(BanditConfig(), BanditConfig.from_fields(fields)), 1
    watch.configured(config, now)
    for units in range(LOOK, most + 1, LOOK):
        now += _MS_A_LOOK
        watch.joined(_outcomes(rng, now, config.rollout, rate_after(units - LOOK)))
        watch.ticked(now)
        if changed := next_config(watch, config, states_of(watch, config), datetime.fromtimestamp(now / 1000, UTC)):
            watch.configured(config := changed, now)
            if config.stopped or not config.ramping:
                return Run(config, units)
    return Run(config, most)


def _outcomes(rng: np.random.Generator, now: int, rollout: float, rate: float) -> Columns:
    by_baseline, ones, never = rng.random(LOOK) >= rollout, np.ones(LOOK, np.int64), np.zeros(LOOK, bool)
    left = rng.random(LOOK) < np.where(by_baseline, USUAL, rate)
    return Columns(
        decisions=[],
        time=now * ones,
        slot=0 * ones,
        slots=ones,
        propensity=1.0 * ones,
        first_arms=0 * ones,
        least_probability=np.full(LOOK, np.nan),
        reward=np.zeros(LOOK),
        silence=np.zeros(LOOK),
        metrics=[{"unsubscribe": 1.0} if each else None for each in left.tolist()],
        policy_share=rollout * ones,
        by_baseline=by_baseline,
        key_group=rng.integers(KEY_GROUPS, size=LOOK),
        repeat=never,
        forced=never,
        deferred=never,
    )


def harmful(seed: int) -> Run:
    return play(seed, lambda _: HARMFUL, 20_000, rollout=0.25)


def harmless(seed: int, steps: tuple[float, ...] = (0.25, 0.5, 0.9)) -> Run:
    return play(seed, lambda _: USUAL, 2_000_000, ramp={"steps": list(steps)})


def at_the_limit(seed: int) -> Run:
    return play(seed, lambda _: USUAL + LIMIT, 30_000, rollout=0.25)


def harmful_later(seed: int, calm: int = _CALM_UNITS) -> Run:
    """`units` are those since the harm began."""
    config, units = play(seed, lambda units: HARMFUL if units >= calm else USUAL, 2 * calm, rollout=0.25)
    return Run(config, units - calm)


def _row(runs: list[Run]) -> Row:
    units = [run.units for run in runs]
    return {
        "Runs": len(runs),
        "Stopped": sum(run.config.stopped is not None for run in runs),
        "Within 5,000 units": sum(run.config.stopped is not None and run.units <= 5000 for run in runs),
        "At the last step": sum(bool(run.config.ramp) and not run.config.ramping for run in runs),
        "Median units": round(np.median(units)),
        "95th percentile": round(np.percentile(units, 95)),
    }


def _part(title: str, case: Callable[[int], Run]) -> Callable[[argparse.Namespace], None]:
    return lambda options: print_table(title, [_row(list(map(case, range(options.seed, options.seed + options.runs))))])


PARTS = {
    "harmful": _part("Unsubscribes rise from 1% to 5%", harmful),
    "harmless": _part("They stay at 1%, on a ramp of 0.25, 0.5 and 0.9", harmless),
    "limit": _part("They rise by exactly the limit, for 30,000 units", at_the_limit),
    "later": _part(f"They rise to 5% after {_CALM_UNITS:,} harmless units", harmful_later),
}


def main() -> None:
    parser = new_parser(__doc__, PARTS)
    parser.add_argument("--runs", type=bounded(int, 1, 10_000), default=200)
    parser.add_argument("--seed", type=bounded(int, 0), default=0, help="of the first run")
    run_parts(PARTS, parser.parse_args())


if __name__ == "__main__":
    run_script(main)
