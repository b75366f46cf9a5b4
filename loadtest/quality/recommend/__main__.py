"""Plays banditd, given only ids and tags, against recommenders, on real likes.

Users come in batches of 50 and get four items. They click on those that they like but are not known to.

reference  Four users in five are known by half of their likes. Each visits 5 times, and never sees an item twice.
fatigue    8 visits. The slots are looked at 100%, 70%, 50% and 35% of the time, and each earlier showing of an item
           leaves 0.6 of the chance of a click. Caps hide what a user is known to like, and allow 3 showings.
cold       As reference, but nothing is known at the start.
new        After 2 visits each, 50 items are added, 5 of them among the most liked. 12,000 impressions follow.

A ratio is of clicks summed over the seeds, and the best rival is the one with the most.
"""

import argparse
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from statistics import fmean

import numpy as np
from threadpoolctl import threadpool_limits

from loadtest.quality.recommend import new_items
from loadtest.quality.recommend.likes import SOURCES, Likes, draw
from loadtest.quality.recommend.players import FITTED, PLAYERS, PRODUCT, THOMPSON
from loadtest.quality.recommend.shop import Habits, Shop
from loadtest.script import Row, bounded, new_parser, note, print_table, run_script

CONTESTS = {
    "reference": (Habits(), 5, list(FITTED)),
    "fatigue": (Habits(attention=(1, 0.7, 0.5, 0.35), fatigue=0.6, most_showings=3), 8, list(FITTED)),
    "cold": (Habits(known_share=0), 5, [THOMPSON]),
}
"""The users' habits, their visits and the rivals."""
_FIRST_PAGES = 200


def _likes(data: str, seed: int) -> Likes:
    return draw(data, np.random.default_rng([seed, 0]))


def play(part: str, data: str, player: str, seed: int) -> np.ndarray:
    """The clicks on each page."""
    habits, visits, _ = CONTESTS[part]
    shop = Shop(_likes(data, seed), habits, seed)
    with threadpool_limits(1):
        return shop.serve(PLAYERS[player](shop, seed), visits * len(shop.known))


def launch(data: str, is_added: bool, seed: int) -> new_items.Launch:
    with threadpool_limits(1):
        return new_items.launch(_likes(data, seed), seed, is_added=is_added)


def contest_row(pool: Executor, part: str, data: str, seeds: range, with_product: bool) -> Row:
    _, visits, rivals = CONTESTS[part]
    runs = {player: pool.map(partial(play, part, data, player), seeds) for player in [PRODUCT] * with_product + rivals}
    clicks = {player: np.array(list(run)) for player, run in runs.items()}  # [seeds, pages]
    best = max(rivals, key=lambda rival: clicks[rival].sum())
    row: Row = {"Data": data, "Pages": clicks[best].shape[1]}
    for player, own in clicks.items():
        column = "EASE" if player.startswith("EASE") else player
        row[column] = max(row.get(column, 0.0), float(own.mean() * visits))
    row["Best rival"] = best
    if with_product:
        ours, theirs = clicks[PRODUCT], clicks[best]
        row["Over it"] = f"{ours.sum() / theirs.sum():.3f}"
        row["Worst seed"] = f"{(ours.sum(axis=1) / theirs.sum(axis=1)).min():.3f}"
        row[f"First {_FIRST_PAGES} pages"] = f"{ours[:, :_FIRST_PAGES].sum() / theirs[:, :_FIRST_PAGES].sum():.3f}"
    return row


def launch_row(pool: Executor, data: str, seeds: range) -> Row:
    added, plain = map(list, [pool.map(partial(launch, data, is_added), seeds) for is_added in (True, False)])
    clicks = np.array([[run.clicks for run in runs] for runs in (added, plain)])
    return {
        "Data": data,
        "Hits in the top tenth": f"{fmean(run.hits_on_top for run in added):.0%}",
        "Fewest in a seed": f"{min(run.hits_on_top for run in added):.0%}",
        "Other new items there": f"{fmean(run.others_on_top for run in added):.0%}",
        "Showings of the hits": round(fmean(run.showings_of_hits for run in added)),
        "Of the others": round(fmean(run.showings_of_others for run in added)),
        "Clicks lost": f"{1 - clicks[0].sum() / clicks[1].sum():.1%}",
        "Most in a seed": f"{(1 - clicks[0] / clicks[1]).max():.1%}",
    }


def parse_options() -> argparse.Namespace:
    parser = new_parser(__doc__, [*CONTESTS, "new"])
    add = parser.add_argument
    add("--data", nargs="+", choices=list(SOURCES), default=list(SOURCES), help="the data sets")
    add("--seeds", type=bounded(int, 1, 1000), default=3, help="runs of each player")
    add("--first-seed", type=bounded(int, 0), default=0, help="develop on seeds other than 0 to 2")
    add("--rivals-only", action="store_true", help="do not play banditd")
    add("--jobs", type=bounded(int, 1, 256), default=2, help="runs at once")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    sizes = {data: len(_likes(data, 0).tags) for data in options.data}
    with ProcessPoolExecutor(options.jobs) as pool:
        for part in options.only:
            if part in CONTESTS:
                rows = [contest_row(pool, part, data, seeds, not options.rivals_only) for data in options.data]
                print_table(f"{part}: clicks a user", rows)
                if not options.rivals_only:
                    print(f"\nOver the best rival, on average: {fmean(float(row['Over it']) for row in rows):.3f}")
            elif not options.rivals_only:
                if large := [data for data, items in sizes.items() if items >= 10 * new_items.NEW]:
                    rows = [launch_row(pool, data, seeds) for data in large]
                    print_table(f"new: the {new_items.IMPRESSIONS:,} impressions after the launch", rows)
                else:
                    note(f"new: these data have too few items to hold {new_items.NEW} back.")


if __name__ == "__main__":
    run_script(main)
