"""What each part of `auto` is worth: its regret without the part, over that with it, in the quality suite's worlds.

A ratio is a geometric mean over worlds and seeds. All parts in all worlds take hours, so name the ones that you need.
"""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import geometric_mean
from typing import Any
from unittest.mock import patch

from banditd.policies.auto.policy import Auto
from banditd.policies.auto.recipe import Recipe
from loadtest.quality.suite.__main__ import SIMULATED, run, worlds
from loadtest.script import Row, bounded, new_parser, print_table, run_script

WHOLE, NEVER = Recipe(), 1 << 60


def _logistic(**changes: Any) -> Recipe:
    return replace(WHOLE, logistic=replace(WHOLE.logistic, **changes))


def _without(members: tuple[Any, ...], unwanted: Any) -> tuple[Any, ...]:
    return tuple(each for each in members if each != unwanted)


PARTS = {
    "crosses": _logistic(most_crosses=0),
    "ages": _logistic(turnover_arms=NEVER),
    "centring": _logistic(centred_arms=0),
    "widening": _logistic(crowd_widening=0),
    "priors": _logistic(learns_priors=False),
    "narrow draws": _logistic(draw_share=1, pair_share=1),
    # The first model tells which categories are familiar, and the second teaches the priors, so both must stay.
    **{each.name: _logistic(models=_without(WHOLE.logistic.models, each)) for each in WHOLE.logistic.models[2:]},
    "networks": replace(WHOLE, has_networks=False),
    **{each.name: replace(WHOLE, members=_without(WHOLE.members, each)) for each in WHOLE.members},
    "bins": replace(WHOLE, bins=0),
    "replays": replace(WHOLE, replays=(1, 1)),
    "trial": replace(WHOLE, trial_outcomes=0),
    "margin": replace(WHOLE, networks_margin=0),
    "untried bonus": replace(WHOLE, untried_bonus=0),
    "change detection": replace(WHOLE, change_deviations=NEVER),
    "gaps": replace(WHOLE, gap_successes=NEVER),
}


def regret(trial: tuple[Recipe, str, int]) -> float:
    recipe, world, seed = trial
    with patch.object(Auto, "recipe", recipe):
        return max(run((world, "auto", seed))["regret"], 1e-9)


def main() -> None:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    add("--only", nargs="+", metavar="PREFIX", default=[""], help="the worlds whose names start so")
    add("--runs", type=bounded(int, 1, 100), default=3, help="seeds of a simulated world; a real one has one")
    add("--jobs", type=bounded(int, 1, 256), default=2, help="runs at once")
    options, rows = parser.parse_args(), list[Row]()
    names = [name for name in worlds() if name.startswith(tuple(options.only))]
    # These seeds draw worlds of middling length.
    trials = [(name, 3 + 8 * turn) for name in names for turn in range(options.runs if name in SIMULATED else 1)]
    with ProcessPoolExecutor(options.jobs) as pool:
        whole = list(pool.map(regret, [(WHOLE, *trial) for trial in trials]))
        for part in options.parts:
            ratios: dict[str, list[float]] = {name: [] for name in names}
            without = pool.map(regret, [(PARTS[part], *trial) for trial in trials])
            for (name, _), own, usual in zip(trials, without, whole, strict=True):
                ratios[name].append(own / usual)
            means = {name: geometric_mean(own) for name, own in ratios.items()}
            most = max(means, key=means.__getitem__)
            rows.append({"Part": part, "In all": geometric_mean(means.values()), "Most in": most, "There": means[most]})
    print_table("Regret without each part, over that with it", rows)


if __name__ == "__main__":
    run_script(main)
