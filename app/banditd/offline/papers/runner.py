"""Plays trials in parallel, keeping each as it ends so that none is played twice."""

import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import msgspec

from banditd.offline.papers.trial import Experiment, Results, Run, Trial, stream_named
from banditd.records.errors import BanditdError, Damaged


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gather(
    experiments: Sequence[Experiment], runs: int, folder: Path, jobs: int, tell: Callable[[str], None]
) -> Results:
    # Seed by seed, so that an interrupted reproduction can be drawn with fewer runs.
    trials = [
        Trial(experiment, contender, seed)
        for seed in range(runs)
        for experiment in experiments
        for contender in experiment.contenders
    ]
    paths = {trial: folder / trial.file_name() for trial in trials}
    missing = {trial: path for trial, path in paths.items() if not path.exists()}
    tell(f"Runs to play: {len(missing)}. Already in {folder}: {len(paths) - len(missing)}.")
    if missing:
        # Load each data set before the workers start, so that it is downloaded only once and a failure shows early.
        for stream in dict.fromkeys(trial.experiment.stream for trial in missing):
            stream_named(stream)
        stream_named.cache_clear()
        _play_all(missing, min(jobs, len(missing)), tell)
    return {
        experiment: {
            contender: [_load(paths[Trial(experiment, contender, seed)]) for seed in range(runs)]
            for contender in experiment.contenders
        }
        for experiment in experiments
    }


def _play_all(paths: dict[Trial, Path], jobs: int, tell: Callable[[str], None]) -> None:
    waiting, finished = iter(paths), 0
    running: dict[Future[None], Trial] = {}
    # Each worker restores the default handler, so that Ctrl-C ends it at once.
    with ProcessPoolExecutor(jobs, get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_DFL)) as pool:
        while finished < len(paths):
            try:
                # The pool cannot take back what it has queued, so it gets no more than it can start.
                for trial in islice(waiting, jobs - len(running)):
                    running[pool.submit(_play, trial, paths[trial])] = trial
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                    experiment, contender, seed = running.pop(future)
                    finished += 1
                    tell(f"{finished}/{len(paths)} {experiment.name}, {contender.name}, seed {seed}")
            except BrokenProcessPool:
                raise BanditdError(
                    "A worker was killed, perhaps for lack of memory. Run again with fewer --jobs to resume."
                ) from None


def _play(trial: Trial, path: Path) -> None:
    partial = path.with_suffix(f".{os.getpid()}.part")
    partial.write_bytes(msgspec.json.encode(trial.play()))
    partial.replace(path)


def _load(path: Path) -> Run:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Run)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Damaged(f"Cannot use {path}: {error}. Delete it to play that run again.") from None
