"""Plays `auto` in every world, and reports its regret as a ratio to the baselines'.

A ratio is the geometric mean over seeds, and the best baseline is the one with the least such regret in that world.
Baselines' results are kept in baselines.jsonl beside this file, and those that it lacks are played and added. After
changing a world or a baseline, delete its lines. `auto-v1` and `auto-v2` there are the releases' `auto`, and are never
played. `told` is Thompson sampling in each cell of the context that matters, which the world tells it.

Vowpal Wabbit plays its whole grid on the five shortest seeds of a simulated world, and its best setting on the rest.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from statistics import fmean, geometric_mean

from threadpoolctl import threadpool_limits

from loadtest.quality.suite import hidden_structure, real, simulated
from loadtest.quality.suite.players import Product, Thompson, Told, VowpalWabbit
from loadtest.quality.suite.world import Player, World, play
from loadtest.script import Row, bounded, new_parser, print_table, run_script

CACHE = Path(__file__).with_name("baselines.jsonl")
SIMULATED = simulated.WORLDS | hidden_structure.WORLDS
THOMPSON, TOLD, FIRST_RELEASE, SECOND_RELEASE = "thompson", "told", "auto-v1", "auto-v2"
PLAIN_BASELINES = (THOMPSON, "thompson 3000", "thompson 30000", "linear-ts")
VW_GRID = tuple(
    f"vw --squarecb --gamma_scale {scale} -q UA -l {rate}" for scale, rate in ((1000, 0.5), (100, 0.5), (100, 0.02))
)
TEXT_AND_VECTORS = ("embeddings", "upworthy", "banking-20", "banking-77")
_SCREENING_SEEDS = 5

Trial = tuple[str, str, int]
"""A world, a player and a seed."""
Results = dict[Trial, dict[str, float]]


@cache
def worlds() -> dict[str, Callable[[int], World]]:
    return SIMULATED | (real.WORLDS | real.tables() if real.tables() else {})


def player_for(name: str, world: World, seed: int) -> Player:
    kind, _, setting = name.partition(" ")
    if kind == THOMPSON:
        return Thompson(world, seed, float(setting or "inf"))
    if kind == TOLD:
        return Told(world, seed)
    return VowpalWabbit(setting, world, seed) if kind == "vw" else Product(name, world, seed)


def run(trial: Trial) -> dict[str, float]:
    name, player, seed = trial
    world = worlds()[name](seed)
    with threadpool_limits(1):
        return {key: round(value, 4) for key, value in play(world, player_for(player, world, seed), seed).items()}


class Suite:
    def __init__(self, pool: ProcessPoolExecutor, cache_file: Path) -> None:
        self._pool, self._file = pool, cache_file
        lines = map(json.loads, cache_file.read_text().splitlines()) if cache_file.exists() else ()
        self.results: Results = {(world, player, seed): result for world, player, seed, result in lines}

    def play(self, trials: Iterable[Trial]) -> None:
        missing = [trial for trial in trials if trial not in self.results]
        for trial, result in zip(missing, self._pool.map(run, missing), strict=True):
            self.results[trial] = result
            if trial[1] != "auto":
                with self._file.open("a") as file:
                    print(json.dumps([*trial, result]), file=file)

    def regrets(self, world: str, player: str, seeds: Iterable[int]) -> list[float]:
        return [max(self.results[world, player, seed]["regret"], 1e-9) for seed in seeds]

    def baselines(self, world: str, seeds: range, with_vw: bool) -> list[str]:
        players = list(PLAIN_BASELINES if with_vw else PLAIN_BASELINES[:-1])
        if world in SIMULATED:
            self.play((world, TOLD, seed) for seed in seeds)
        if with_vw:
            screening = seeds[:_SCREENING_SEEDS]
            self.play((world, flags, seed) for flags in VW_GRID for seed in screening)
            players.append(min(VW_GRID, key=lambda flags: geometric_mean(self.regrets(world, flags, screening))))
        self.play((world, player, seed) for player in players for seed in seeds)
        return players

    def ratios(self, world: str, other: str, seeds: range) -> list[float]:
        pairs = zip(self.regrets(world, "auto", seeds), self.regrets(world, other, seeds), strict=True)
        return [ours / theirs for ours, theirs in pairs]

    def row(self, world: str, players: list[str], seeds: range) -> Row:
        means = {player: geometric_mean(self.ratios(world, player, seeds)) for player in players}
        best = max(means, key=means.__getitem__)

        def over(other: str) -> float | str:
            is_known = all((world, other, seed) in self.results for seed in seeds)
            return geometric_mean(self.ratios(world, other, seeds)) if is_known else ""

        return {
            "World": world,
            "Seeds": len(seeds),
            "Over Thompson": means[THOMPSON],
            "Over the told": over(TOLD),
            "Over Vowpal Wabbit": means[players[-1]] if players[-1] in VW_GRID else "",
            "Over the first release": over(FIRST_RELEASE),
            "Over the second": over(SECOND_RELEASE),
            "Best baseline": best.partition(" --")[0],
            "Over it": means[best],
            "Worst seed": max(self.ratios(world, best, seeds)),
        }


def summary(rows: list[Row], results: Results) -> list[Row]:
    def column(name: str, is_wanted: Callable[[str], bool]) -> list[float]:
        return [row[name] for row in rows if is_wanted(row["World"]) and row[name] != ""]

    def rates(world: str, span: str) -> list[float]:
        return [result[span] for trial, result in results.items() if trial[:2] == (world, "auto")]

    def has_clicks(world: str) -> bool:
        return world in SIMULATED and world != "outage-strong"

    measures = {
        "Simulated clicks and revenue, over Thompson": (geometric_mean, column("Over Thompson", has_clicks), max),
        "The same, over the told": (geometric_mean, column("Over the told", has_clicks), max),
        "The same, over the second release": (geometric_mean, column("Over the second", has_clicks), max),
        "Tables, over the second release": (
            geometric_mean,
            column("Over the second", lambda world: world.startswith("table-")),
            max,
        ),
        "Any world, over its best baseline": (geometric_mean, column("Over it", bool), max),
        "Tables, over the first release": (
            geometric_mean,
            column("Over the first release", lambda world: world.startswith("table-")),
            max,
        ),
        "Text and embeddings, over Vowpal Wabbit": (
            geometric_mean,
            column("Over Vowpal Wabbit", TEXT_AND_VECTORS.__contains__),
            max,
        ),
    }
    for world in ("new-arm", "new-arm-features"):
        measures[f"{world}: its share of the next 5,000"] = fmean, rates(world, "new arm"), min
    for world in ("outage", "outage-strong"):
        before, after = rates(world, "before"), rates(world, "after")
        measures[f"{world}: best-arm rate after, over before"] = fmean, before and [fmean(after) / fmean(before)], min
    return [
        {"Measure": name, "Mean": mean(values), "Worst": worst(values)}
        for name, (mean, values, worst) in measures.items()
        if values
    ]


def parse_options() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--only", nargs="+", metavar="PREFIX", default=[""], help="the worlds whose names start so")
    add("--quick", action="store_true", help="the six shortest seeds of each simulated world, and one of a real one")
    add("--first-seed", type=bounded(int, 0), default=0, help="a multiple of 8; develop on seeds other than 0 to 7")
    add("--thompson-only", action="store_true", help="leave out the slow baselines")
    add("--baselines-only", action="store_true", help="fill the cache, and do not play auto")
    add("--cache", type=Path, default=CACHE, help="the baselines' results")
    add("--jobs", type=bounded(int, 1, 256), default=2, help="runs at once")
    return parser.parse_args()


def main() -> None:
    options, rows = parse_options(), []
    if not real.tables():
        print("Playing the simulated worlds alone. For the others, set BANDITD_DATASETS.", file=sys.stderr)
    with ProcessPoolExecutor(options.jobs) as pool:
        suite = Suite(pool, options.cache)
        seeds = {}
        for world in (world for world in worlds() if world.startswith(tuple(options.only))):
            counts = (8, 6) if world in SIMULATED else (1, 1) if world.startswith("table-") else (2, 1)
            seeds[world] = range(options.first_seed, options.first_seed + counts[options.quick])
        players = {world: suite.baselines(world, own, not options.thompson_only) for world, own in seeds.items()}
        if options.baselines_only:
            return
        suite.play((world, "auto", seed) for world, own in seeds.items() for seed in own)
        rows = [suite.row(world, players[world], own) for world, own in seeds.items()]
    print_table("The regret of auto, as a ratio", rows)
    print_table("In sum", summary(rows, suite.results))


if __name__ == "__main__":
    run_script(main)
