"""What the shortlist earns on the simulated shop, against scoring every item, and whether it finds new items.

Every figure comes from the true click rates, weighted by the decisions' probabilities.
"""

import argparse
import copy
from collections.abc import Iterator
from functools import cache
from statistics import fmean, stdev

import numpy as np
from threadpoolctl import threadpool_limits

from banditd import Bandit
from banditd.in_process import LocalDecision
from banditd.offline.streams.catalog import Shop, Visitors
from loadtest.script import Row, bounded, new_parser, print_table, run_parts, run_script

BATCH = 50
NEW_ITEMS = 10
HIDDEN_APPEAL = 2.0


class Run:
    """A shop and a bandit. Runs with the same seed meet the same items and visitors."""

    def __init__(self, items: int, seed: int, **fields: object) -> None:
        self.shop, self._clicks = Shop(np.random.default_rng([seed, 1]), items), np.random.default_rng([seed, 3])
        self.bandit = Bandit(self.shop.arms.tolist(), seed=seed, **fields)
        self.shelves = {arm.id: shelf for shelf, arm in enumerate(self.shop.arms)}

    def play(self, rounds: int, *, learn: bool = True) -> Iterator[tuple[Visitors, list[LocalDecision]]]:
        for _ in range(rounds // BATCH):
            visitors = self.shop.visitors(BATCH)
            decisions = self.bandit.decide_many({"context": context} for context in visitors.contexts())
            if learn:
                rates = self.shop.click_rates(visitors, np.array([[self.shelves[each.arm]] for each in decisions]))
                self.bandit.reward_many(decisions, (self._clicks.random(BATCH) < rates[:, 0]).tolist())
            yield visitors, decisions

    def earnings(self, rounds: int, *, learn: bool = True) -> np.ndarray:
        """The click rates of the bandit, of a uniform choice and of each visitor's best item."""
        measured = []
        for visitors, decisions in self.play(rounds, learn=learn):
            for rates, decision in zip(self.all_rates(visitors), decisions, strict=True):
                chances = decision.probabilities
                earned = rates[[self.shelves[arm] for arm in chances]] @ list(chances.values())
                measured.append((earned, rates.mean(), rates.max()))
        return np.mean(measured, axis=0)

    def all_rates(self, visitors: Visitors) -> np.ndarray:
        return self.shop.click_rates(visitors, np.arange(len(self.shop.arms)))

    def replace_items(self, count: int, hidden_appeal: float) -> list[str]:
        """The new items are on the first shelves, and have the top rating."""
        withdrawn = [arm.id for arm in self.shop.arms[:count]]
        for shelf in range(count):
            self.shop.list_item(shelf, (5, 5), hidden_appeal)
            self.shelves[self.shop.arms[shelf].id] = shelf
        self.bandit.edit_arms(upsert=self.shop.arms[:count].tolist(), remove=withdrawn)
        return [arm.id for arm in self.shop.arms[:count]]


@cache
def _trained(items: int, seed: int, rounds: int) -> Run:
    run = Run(items, seed)
    for _ in run.play(rounds):
        pass
    return run


def _print_comparison(title: str, pairs: list[tuple[np.ndarray, np.ndarray]]) -> None:
    columns = ("Uniform", "Shortlist", "Every item scored", "Best item", "Shortlist over every item")
    runs = [(short[1], short[0], whole[0], short[2], short[0] / whole[0]) for short, whole in pairs]
    rows: list[Row] = [
        {"Seed": seed} | {name: f"{value:.2%}" for name, value in zip(columns, run, strict=True)}
        for seed, run in enumerate(runs)
    ]
    means = (f"{fmean(each):.2%} ± {stdev(each):.2%}" for each in zip(*runs, strict=True))
    print_table(title, [*rows, {"Seed": "Mean ± s.d.", **dict(zip(columns, means, strict=True))}])


def learning(options: argparse.Namespace) -> None:
    items, rounds = options.items, options.rounds
    pairs = [
        (Run(items, seed).earnings(rounds), Run(items, seed, shortlist=items).earnings(rounds))
        for seed in range(options.runs)
    ]
    _print_comparison(f"Clicks over the first {rounds:,} rounds with {items:,} items, each learning on its own", pairs)


def trained(options: argparse.Namespace) -> None:
    pairs = []
    for seed in range(options.runs):
        short, whole = (copy.deepcopy(_trained(options.items, seed, options.training)) for _ in range(2))
        # `retrain` is the public way to change a field, and it would replace the model.
        whole.bandit._configure(whole.bandit._config, {"shortlist": options.items})
        pairs.append((short.earnings(options.visitors, learn=False), whole.earnings(options.visitors, learn=False)))
    _print_comparison(f"Clicks of one model after {options.training:,} rounds, on the same visitors", pairs)


def new_items(options: argparse.Namespace) -> None:
    rows: list[Row] = []
    for seed in range(options.runs):
        run = copy.deepcopy(_trained(options.items, seed, options.training))
        new, offered, shown, shares = set(run.replace_items(NEW_ITEMS, HIDDEN_APPEAL)), set(), set(), []
        deserved = run.all_rates(run.shop.visitors(options.visitors)).argmax(axis=1) < NEW_ITEMS
        for _, decisions in run.play(options.search):
            for decision in decisions:
                chances = {arm: chance for arm, chance in decision.probabilities.items() if arm in new}
                offered.update(chances)
                shown.update(new & {decision.arm})
                shares.append(sum(chances.values()))
        first, *_, last = np.array_split(shares, 5)
        rows.append(
            {
                "Seed": seed,
                "Shortlisted": len(offered),
                "Shown": len(shown),
                "Their traffic, first fifth": f"{first.mean():.1%}",
                "Last fifth": f"{last.mean():.1%}",
                "Visitors whose best item is new": f"{deserved.mean():.0%}",
            }
        )
    title = f"{NEW_ITEMS} new items with the top rating and {np.exp(HIDDEN_APPEAL):.1f} times the odds that it suggests"
    print_table(f"{title}, over {options.search:,} rounds", rows)


PARTS = {"learning": learning, "trained": trained, "new": new_items}


def main() -> None:
    parser, rounds = new_parser(__doc__, PARTS), bounded(int, BATCH, 10_000_000)
    parser.add_argument("--items", type=bounded(int, 1001, 100_000), default=10_000, help="live ones")
    parser.add_argument("--runs", type=bounded(int, 2, 100), default=3, help="seeds")
    parser.add_argument("--rounds", type=rounds, default=2000, help="in which each variant learns on its own")
    parser.add_argument("--training", type=rounds, default=30_000, help="rounds behind the trained model")
    parser.add_argument("--visitors", type=rounds, default=300, help="on whom the trained model is compared")
    parser.add_argument("--search", type=rounds, default=20_000, help="rounds in which to find the new items")
    with threadpool_limits(1):
        run_parts(PARTS, parser.parse_args())


if __name__ == "__main__":
    run_script(main)
