"""How often the intervals of `banditd evaluate` cover the truth on Covertype, and how far the estimates miss it."""

import argparse
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from banditd.offline.evaluation.candidates import FixedArm, Uniform
from banditd.offline.evaluation.run import evaluate
from banditd.offline.logs.survey import survey
from banditd.offline.streams.registry import load_stream
from loadtest.quality.covertype_logs import DrawnLog, Frozen


class Accuracy(NamedTuple):
    truth: float
    coverage: float
    error: float
    """The root of the mean square."""
    width: float


def measure(stream_name: str, trials: int, rows: int, exploration: float) -> dict[tuple[str, str], Accuracy]:
    """By policy and estimator. A briefly trained model writes each trial's log, which has a seed of its own."""
    stream = load_stream(stream_name)
    logger, better = Frozen(stream, 300, seed=1).over(stream), Frozen(stream, 10_000, seed=2)
    candidates = [better, Uniform(), FixedArm("lodgepole")]
    truths = [
        better.over(stream)[np.arange(stream.length), stream.labels].mean(),
        1 / len(stream.arms),
        np.mean(stream.labels == stream.arms.index("lodgepole")),
    ]
    estimates = defaultdict(list)
    for seed in range(trials):
        log = DrawnLog(stream, logger, exploration, rows, seed)
        for result, truth in zip(evaluate(log, survey(log), candidates, seed), truths, strict=True):
            sums = result.sums
            for name, estimate in (("IPS", sums.ips()), ("SNIPS", sums.snips()), ("DR", sums.doubly_robust())):
                estimates[result.candidate.name, name, float(truth)].append(estimate)
    return {(policy, name): _accuracy(truth, found) for (policy, name, truth), found in estimates.items()}


def _accuracy(truth: float, estimates: list) -> Accuracy:
    value, low, high = np.array(estimates).T
    covered = (low <= truth) & (truth <= high)
    return Accuracy(truth, covered.mean(), np.sqrt(np.mean((value - truth) ** 2)), np.mean(high - low))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stream", default="covertype", choices=["covertype", "covertype-sample"])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--exploration", type=float, default=0.2, help="the largest weight is 7 over this")
    options = parser.parse_args()
    measured = measure(options.stream, options.trials, options.rows, options.exploration)
    print("| Policy | Truth | Estimator | Coverage | RMS error | Mean width |\n|" + " --- |" * 6)
    for (policy, estimator), (truth, coverage, error, width) in measured.items():
        print(f"| {policy} | {truth:.4f} | {estimator} | {coverage:.1%} | {error:.4f} | {width:.4f} |")


if __name__ == "__main__":
    main()
