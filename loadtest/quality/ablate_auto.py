"""What each part of `auto` is worth: its regret without the part, over that with it, in a world where it should matter.

The ratio is a geometric mean over seeds. The worlds are the quality suite's, and the streams those of replay.
"""

from dataclasses import replace
from functools import cache
from statistics import geometric_mean
from unittest.mock import patch

from banditd.offline.replay.run import run as replay
from banditd.offline.streams.registry import load_stream
from banditd.policies.auto.policy import Auto
from banditd.policies.auto.recipe import Recipe
from banditd.records.config import BanditConfig
from loadtest.quality.suite.__main__ import run
from loadtest.script import bounded, new_parser, print_table, run_script

WHOLE = Recipe()
# A stream, its rounds, and the rounds between drifts.
STREAMS = {
    "covertype": ("covertype", 20_000, None),
    "covertype, one drift": ("covertype", 20_000, 10_000),
    "mushroom": ("mushroom", 5000, None),
}
STILL_MODELS = tuple(model for model in WHOLE.logistic.models if not (model.shared_drift or model.arm_drift))
PARTS = {
    "Learned priors": (replace(WHOLE, learns_priors=False), "embeddings"),
    "Drifting models": (replace(WHOLE, models=STILL_MODELS), "fatigue"),
    "Drawing with part of the deviation": (replace(WHOLE, draw_share=1, pair_share=1), "useless-features"),
    "Networks": (replace(WHOLE, has_networks=False), "covertype"),
    "Quantile bins": (replace(WHOLE, bins=0), "covertype"),
    "Replay beyond one": (replace(WHOLE, fewest_replays=1, most_replays=1), "covertype"),
    "The ridge's bonus": (replace(WHOLE, bonus_deviations=0), "mushroom"),
    "Change detection": (replace(WHOLE, detects_change=False), "covertype, one drift"),
}


@cache
def regret(recipe: Recipe, world: str, seed: int) -> float:
    with patch.object(Auto, "recipe", recipe):
        if world not in STREAMS:
            return run((world, "auto", seed))["regret"]
        name, rounds, drift_every = STREAMS[world]
        return replay(load_stream(name), BanditConfig(), rounds=rounds, seed=seed, drift_every=drift_every).regret


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--runs", type=bounded(int, 1, 100), default=3, help="seeds")
    # These seeds draw worlds of middling length.
    seeds, rows = [4 + 8 * turn for turn in range(parser.parse_args().runs)], []
    for part, (recipe, world) in PARTS.items():
        ratios = [regret(recipe, world, seed) / regret(WHOLE, world, seed) for seed in seeds]
        rows.append({"Part": part, "World": world, "Regret without it, over with it": geometric_mean(ratios)})
    print_table("What each part is worth", rows)


if __name__ == "__main__":
    run_script(main)
