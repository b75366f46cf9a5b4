"""Three slots on the simulated `catalog`, where a click is half as likely in each slot as in the one above."""

import argparse
from statistics import fmean, stdev

import numpy as np
from threadpoolctl import threadpool_limits

from banditd.engine.deciding.layout import Layout
from banditd.engine.deciding.offer import make_offer
from banditd.engine.deciding.slate import Plan
from banditd.engine.deciding.stages import fill
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.features.flatten import flatten
from banditd.offline.replay.player import batch_size
from banditd.offline.streams.catalog import Catalog
from banditd.records.config import BanditConfig

ATTENTION = np.array([1.0, 0.5, 0.25])
MEASURES = (
    "Clicks a page",
    "Of the best slate's",
    "First is the best of 20",
    "First is in the top 3",
    "First is the slate's best",
)


def play(policy: str, rounds: int, seed: int) -> np.ndarray:
    """`MEASURES`, from the true click rates, over the last fifth of the rounds."""
    config = BanditConfig.from_fields({"policy": {"name": policy}})
    model, reader, rng = Model(config, seed), Catalog().open(seed), np.random.default_rng([seed, 2])
    measured = []
    while reader.rounds_taken < rounds:
        pages = reader.take(batch_size(reader.rounds_taken))
        contexts, offers = list(map(flatten, pages.contexts)), list(map(make_offer, pages.arms))
        plans = [Plan(*each, Layout(len(ATTENTION))) for each in zip(contexts, offers, strict=True)]
        slates = fill(model, plans, config.min_exploration, rng)
        shown = np.take_along_axis(pages.expected, np.array([[slot.arm for slot in s.slots] for s in slates]), 1)
        clicks = (rng.random(shown.shape) < shown * ATTENTION).tolist()
        model.learn(
            [
                Outcome(context, offer.ids, slot.arm, offer.features[slot.arm], slot.propensity, slot.trace, click, at)
                for context, offer, slate, clicked in zip(contexts, offers, slates, clicks, strict=True)
                for at, (slot, click) in enumerate(zip(slate.slots, clicked, strict=True))
            ]
        )
        if reader.rounds_taken > 0.8 * rounds:
            best, first, earned = -np.sort(-pages.expected)[:, :3], shown[:, 0], shown @ ATTENTION
            columns = (
                earned,
                earned / (best @ ATTENTION),
                first == best[:, 0],
                first >= best[:, 2],
                first == shown.max(1),
            )
            measured.append(np.column_stack(columns))
    return np.concatenate(measured).mean(axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=Catalog.length)
    parser.add_argument("--runs", type=int, default=2, choices=range(2, 101), metavar="N", help="seeds, from 2")
    options = parser.parse_args()
    print("| Policy |", " | ".join(MEASURES), "|\n" + "| --- " * (1 + len(MEASURES)) + "|")
    for policy in ("uniform", "auto"):
        with threadpool_limits(1):
            runs = np.array([play(policy, options.rounds, seed) for seed in range(options.runs)])
        print(f"| {policy} |", " | ".join(f"{fmean(each):.1%} ± {stdev(each):.1%}" for each in runs.T), "|", flush=True)


if __name__ == "__main__":
    main()
