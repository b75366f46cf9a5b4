"""Compares `auto`, with its defaults, to the best of a grid of Vowpal Wabbit's settings on each stream.

The best setting has the least regret on seed 0, by successive halving on the long streams. Seed 0 is
also reported, which favours Vowpal Wabbit, as do the advantages that vw_player.py lists.

Every finished run is kept in --out and reused, so the command resumes, and several processes can share the
folder. The table covers all that the folder holds. After changing a player's code, delete its runs.
"""

import argparse
import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean, stdev
from time import process_time
from typing import NamedTuple

import msgspec

from banditd.offline.policy_flags import configs_for
from banditd.offline.replay.player import LocalPlayer, Player
from banditd.offline.replay.run import run
from banditd.offline.replay.score import RECOVERED_REWARD, Played
from banditd.offline.streams.base import Rounds
from banditd.offline.streams.registry import load_stream
from banditd.policies.registry import spelled_out
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError, Damaged

AUTO = "auto"
FINALISTS = 3
SAMPLE_ROUNDS = 5000

_PAIRS, _TRIPLES = "-q UA", "-q UA --cubic UUA"


def _squarecb(terms: str, *scales_and_rates: tuple[int, float]) -> tuple[str, ...]:
    return tuple(f"--squarecb --gamma_scale {scale} {terms} -l {rate}" for scale, rate in scales_and_rates)


GRID = (
    *_squarecb(_PAIRS, (1000, 0.5), (100, 0.02), (1000, 0.02), (10000, 0.02)),
    *_squarecb(_TRIPLES, (100, 0.5), (1000, 0.5), (100, 0.02), (1000, 0.02)),
    f"--epsilon 0.05 {_PAIRS} -l 0.02",
    f"--epsilon 0.02 {_TRIPLES} -l 0.5",
)
# In a short run, a setting that explores little may never return to an arm that began badly.
SHORT_RUN_GRID = (*GRID, *_squarecb(_TRIPLES, (10, 0.5), (10, 0.02), (30, 0.1), (100, 0.1)))
# Triples of a long vector's elements would be tens of thousands of terms an arm.
LONG_VECTOR_GRID = (
    *_squarecb(_PAIRS, *((scale, rate) for scale in (30, 100, 1000) for rate in (0.5, 0.1, 0.02))),
    f"--epsilon 0.05 {_PAIRS} -l 0.5",
)
DRIFT_GRID = (
    *_squarecb(f"{_PAIRS} --power_t 0", (1000, 0.5), (1000, 0.02)),
    *_squarecb(f"{_TRIPLES} --power_t 0", (100, 0.5), (1000, 0.5), (1000, 0.1), (100, 0.02), (1000, 0.02)),
    *_squarecb(_TRIPLES, (100, 0.5), (1000, 0.5)),
    f"--epsilon 0.02 {_TRIPLES} --power_t 0 -l 0.02",
)


class Run(msgspec.Struct):
    trial: str
    mean_reward: float
    final_reward: float
    best_arm_rate: float
    regret: float
    rounds_to_recover: list[int | None]
    rounds_per_cpu_second: float
    """Counts deciding and learning, not making the player or reading the stream."""


def _spread(values: Sequence[float], form: str) -> str:
    return f"{fmean(values):{form}}" + (f" ± {stdev(values):{form}}" if len(values) > 1 else "")


def _recovery(runs: Sequence[Run]) -> str:
    drifts = zip(*(each.rounds_to_recover for each in runs), strict=True)
    return " / ".join(
        f"never in {waits.count(None)} of {len(waits)}" if None in waits else _spread(waits, ",.0f") for waits in drifts
    )


MEAN, FINAL, BEST_ARM, REGRET = "mean accuracy", "final accuracy", "best-arm rate", "regret"
RECOVERY = f"rounds back to {RECOVERED_REWARD:.0%}"
MEASURES: dict[str, Callable[[Sequence[Run]], str]] = {
    MEAN: lambda runs: _spread([each.mean_reward for each in runs], ".1%"),
    FINAL: lambda runs: _spread([each.final_reward for each in runs], ".1%"),
    BEST_ARM: lambda runs: _spread([each.best_arm_rate for each in runs], ".1%"),
    REGRET: lambda runs: _spread([each.regret for each in runs], ",.0f"),
    RECOVERY: _recovery,
}


class Case(NamedTuple):
    name: str
    stream: str
    rounds: int
    measures: tuple[str, ...]
    screens: tuple[int, ...]
    """The rounds that the whole grid plays, then those that the finalists play."""
    grid: tuple[str, ...] = GRID
    periods: int = 1
    """Drifts cut a run of any length into this many."""


CASES = {
    case.name: case
    for case in (
        Case("covertype", "covertype", 581_012, (MEAN, FINAL), (20_000, 80_000)),
        Case("covertype-drift", "covertype", 2_000_000, (MEAN, RECOVERY), (40_000, 160_000), DRIFT_GRID, periods=4),
        Case("covertype-clicks", "covertype-clicks", 581_012, (BEST_ARM,), (40_000, 150_000)),
        Case("statlog", "statlog", 10_000, (REGRET,), (10_000,), SHORT_RUN_GRID),
        Case("mnist", "mnist", 10_000, (REGRET,), (10_000,), LONG_VECTOR_GRID),
        Case("mushroom", "mushroom", 10_000, (REGRET,), (10_000,), SHORT_RUN_GRID),
        Case("catalog", "catalog", 200_000, (REGRET,), (15_000, 50_000)),
    )
}

_stream_named = lru_cache(maxsize=1)(load_stream)


class _Metered:
    def __init__(self, player: Player) -> None:
        self._player, self.cpu_seconds = player, 0.0

    def next_turn(self) -> int:
        return self._player.next_turn()

    def play(self, rounds: Rounds) -> Played:
        began = process_time()
        played = self._player.play(rounds)
        self.cpu_seconds += process_time() - began
        return played


class Trial(NamedTuple):
    case: Case
    contender: str
    """`AUTO`, or Vowpal Wabbit's flags."""
    rounds: int
    seed: int = 0

    def file_name(self) -> str:
        """It differs for any other flags, or any other default of `auto`."""
        is_auto = self.contender == AUTO
        settings = spelled_out(configs_for([AUTO])[0].policy).model_dump() if is_auto else self.contender
        digest = hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:8]
        return f"{self.case.name}_{AUTO if is_auto else 'vw'}_{self.rounds}_seed{self.seed}_{digest}.json"

    def play(self) -> Run:
        case, players = self.case, []

        def make_player(config: BanditConfig, seed: int) -> Player:
            players.append(_Metered(LocalPlayer(config, seed) if self.contender == AUTO else self._vw_player()))
            return players[0]

        score = run(
            _stream_named(case.stream),
            configs_for([AUTO])[0],
            rounds=self.rounds,
            seed=self.seed,
            drift_every=self.rounds // case.periods if case.periods > 1 else None,
            make_player=make_player,
        )
        return Run(
            f"{case.name}, {self.rounds:,} rounds, seed {self.seed}, {self.contender}",
            score.mean_reward,
            score.final_reward,
            score.best_arm_rate,
            score.regret,
            score.rounds_to_recover,
            self.rounds / players[0].cpu_seconds,
        )

    def _vw_player(self) -> Player:
        # Imported here so that `--only auto` works without the extra.
        from loadtest.quality.vw_player import VwPlayer

        stream = _stream_named(self.case.stream)
        return VwPlayer(self.contender, stream.open(self.seed).take(SAMPLE_ROUNDS), stream.reward_range, self.seed)


class Folder(NamedTuple):
    path: Path

    def saved(self, trial: Trial) -> Run:
        """Raises FileNotFoundError for a trial that has not been played."""
        path = self.path / trial.file_name()
        try:
            return msgspec.json.decode(path.read_bytes(), type=Run)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise Damaged(f"Cannot use {path}: {error}. Delete it to play that run again.") from None

    def played(self, trial: Trial) -> Run:
        with suppress(FileNotFoundError):
            return self.saved(trial)
        result = trial.play()
        self.write(trial.file_name(), msgspec.json.encode(result))
        print(f"{result.trial}: regret {result.regret:,.0f}", file=sys.stderr)
        return result

    def write(self, name: str, content: bytes) -> None:
        partial = self.path / f"{name}.{os.getpid()}.part"
        partial.write_bytes(content)
        partial.replace(self.path / name)


def best_flags(case: Case, result_of: Callable[[Trial], Run]) -> str:
    ranked: Sequence[str] = case.grid
    for rounds in case.screens:
        regrets = {flags: result_of(Trial(case, flags, rounds)).regret for flags in ranked}
        ranked = sorted(regrets, key=regrets.__getitem__)[:FINALISTS]
    return ranked[0]


def _rows(case: Case, folder: Folder, most_runs: int) -> Iterator[list[str]]:
    labels = {AUTO: "`auto`"}
    with suppress(FileNotFoundError):
        flags = best_flags(case, folder.saved)
        labels[flags] = f"Vowpal Wabbit `{flags}`"
    for contender, label in labels.items():
        runs = []
        for seed in range(most_runs):
            with suppress(FileNotFoundError):
                runs.append(folder.saved(Trial(case, contender, case.rounds, seed)))
        if runs:
            result = "; ".join(f"{measure} {MEASURES[measure](runs)}" for measure in case.measures)
            speed = fmean(each.rounds_per_cpu_second for each in runs)
            yield [case.name, f"{case.rounds:,}", label, result, str(len(runs)), f"{speed:,.0f}"]


def table(folder: Folder, most_runs: int) -> str:
    headings = ["Stream", "Rounds", "Player", "Mean ± standard deviation", "Runs", "Rounds a CPU-second"]
    rows = [row for case in CASES.values() for row in _rows(case, folder, most_runs)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, ["---"] * len(headings), *rows])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the runs and results.md")
    parser.add_argument("--runs", type=int, default=3, help="seeds to play (default: 3)")
    parser.add_argument("--vw-runs", type=int, help="seeds for Vowpal Wabbit (default: --runs)")
    parser.add_argument("--only", choices=[AUTO, "vw"], help="play one side alone")
    options = parser.parse_args(arguments)
    vw_runs = options.runs if options.vw_runs is None else options.vw_runs
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"Unknown case {unknown[0]!r}. Choose from: {', '.join(CASES)}.")
    if min(options.runs, vw_runs) < 1:
        parser.error("--runs and --vw-runs must be at least 1.")
    if options.only != AUTO and not find_spec("vowpalwabbit"):
        parser.error("Vowpal Wabbit is missing. Install the vw extra: pip install -e '.[vw]'")
    folder = Folder(options.out)
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        for case in (CASES[name] for name in options.cases or CASES):
            seeds = {} if options.only == "vw" else {AUTO: options.runs}
            if options.only != AUTO:
                seeds[best_flags(case, folder.played)] = vw_runs
            for contender, count in seeds.items():
                for seed in range(count):
                    folder.played(Trial(case, contender, case.rounds, seed))
        text = table(folder, max(options.runs, vw_runs))
        folder.write("results.md", text.encode())
    except (BanditdError, OSError) as error:
        sys.exit(str(error))
    print(text, end="")


if __name__ == "__main__":
    main()
