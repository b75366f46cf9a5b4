"""What history costs: importing a shop's orders, and then filling four slots from them.

Arms have an id and two tags. A few arms and units have most of the orders, and most of a unit's come from its own
aisle. Both parts need the import, so it is done once. Peak memory is read from /proc, so this needs Linux.
"""

import argparse
import re
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

from loadtest.load.driver import await_learner, await_model, call, encode, time_each
from loadtest.load.rig import MB, STORE_NAMES, STORES, Banditd, deployment, seconds_until, since
from loadtest.script import Failed, Row, bounded, new_parser, note, print_table, run_script

WITH, WITHOUT = "history", "plain"
SLOTS, BATCH, WARM_UP = 4, 100, 50
ARMS_AN_EDIT, ROWS_A_WRITE = 1000, 100_000
ARMS_AN_AISLE, OWN_AISLE_SHARE, BRANDS = 200, 0.7, 997
LONGEST_IMPORT_SECONDS = 3600


class Orders:
    """An arm or a unit is a number. Its aisle is that modulo the count of aisles, and low arms sell best."""

    def __init__(self, events: int, units: int, arms: int) -> None:
        self._rng, self._arm_count = np.random.default_rng(0), arms
        self.aisles = max(arms // ARMS_AN_AISLE, 1)
        appetites = self._rng.lognormal(0, 1.2, units)
        further = self._rng.choice(units, events - units, p=appetites / appetites.sum())
        self.units = self._rng.permutation(np.concatenate([np.arange(units), further]))
        own = self.units % self.aisles + self.aisles * self._skewed(arms // self.aisles, events)
        self.arms = np.where(self._rng.random(events) < OWN_AISLE_SHARE, own, self._skewed(arms, events))

    def _skewed(self, choices: int, count: int) -> np.ndarray:
        """By Zipf's law, with a flattened head."""
        weights = 1 / (np.arange(choices) + 5)
        return self._rng.choice(choices, count, p=weights / weights.sum())

    def write(self, path: Path) -> None:
        with path.open("w") as file:
            file.write("unit,arm\n")
            for start in range(0, len(self.units), ROWS_A_WRITE):
                units, arms = (column[start : start + ROWS_A_WRITE].tolist() for column in (self.units, self.arms))
                file.writelines(f"u{unit},i{arm}\n" for unit, arm in zip(units, arms, strict=True))

    def stock(self, server: Banditd, name: str) -> None:
        call(server.http, "PUT", f"/bandits/{name}", {"history": name == WITH})
        for start in range(0, self._arm_count, ARMS_AN_EDIT):
            arms = [
                {"id": f"i{arm}", "features": {"tags": [f"aisle-{arm % self.aisles}", f"brand-{arm % BRANDS}"]}}
                for arm in range(start, min(start + ARMS_AN_EDIT, self._arm_count))
            ]
            call(server.http, "PATCH", f"/bandits/{name}/arms", {"upsert": arms})

    def visitors(self, count: int) -> list[int]:
        """Units come as often as they order, so long histories have their due weight."""
        return self._rng.choice(self.units, count).tolist()

    def click(self, unit: int, arm: str) -> int:
        return int(self._rng.random() < (0.1 if (int(arm[1:]) - unit) % self.aisles == 0 else 0.02))


def _peak_mb(server: Banditd, part: str) -> float:
    status = Path(f"/proc/{server.parts()[part][0].pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / MB


def import_orders(server: Banditd, orders: Orders) -> Row:
    """It is timed until the published recommendations include every event."""
    orders.write(path := server.folder / "orders.csv")
    command = [sys.executable, "-m", "banditd", "import", WITH, str(path), "--url", server.url]
    command += ["--events", "--unit", "unit", "--arm", "arm"]
    cpu, began = server.cpu_seconds(), time.perf_counter()
    try:
        subprocess.run(command, stdout=sys.stderr, check=True, timeout=LONGEST_IMPORT_SECONDS)
    except subprocess.SubprocessError as error:
        raise Failed(f"The import did not finish: {error}") from None
    importer = resource.getrusage(resource.RUSAGE_CHILDREN)
    await_learner(server.http)
    view = f"/bandits/{WITH}"
    seconds_until(lambda: not call(server.http, "GET", view)["history_pending"], "the recommendations", 1800, 0.5)
    seconds, spent = time.perf_counter() - began, since(cpu, server.cpu_seconds())
    spent["importer"] = importer.ru_utime + importer.ru_stime
    return {
        "Events learned": call(server.http, "GET", view)["stats"]["events"],
        "Seconds": seconds,
        "CPU seconds": ", ".join(f"{part} {each:,.0f}" for part, each in spent.items()),
        "Learner's peak, MB": _peak_mb(server, "learner"),
        "Decider's peak, MB": _peak_mb(server, "decider"),
        "Importer's peak, MB": importer.ru_maxrss * 1024 / MB,
        "Store, MB": server.stored_bytes() / MB,
    }


def _requests(name: str, units: list[int]) -> list[dict[str, object]]:
    return [{"bandit": name, "unit": f"u{unit}", "slots": SLOTS} for unit in units]


def train(server: Banditd, orders: Orders, name: str, pages: int) -> None:
    for _ in range(pages // BATCH):
        units = orders.visitors(BATCH)
        decisions = call(server.http, "POST", "/decide/batch", {"requests": _requests(name, units)})["results"]
        rewards = [
            {"decision_id": decision["decision_id"], "slot": slot, "reward": orders.click(unit, filled["arm"])}
            for unit, decision in zip(units, decisions, strict=True)
            for slot, filled in enumerate(decision["slate"])
        ]
        call(server.http, "POST", "/reward/batch", {"requests": rewards})
    outcomes, view = SLOTS * BATCH * (pages // BATCH), f"/bandits/{name}"
    seconds_until(lambda: call(server.http, "GET", view)["stats"]["learned"] >= outcomes, "the learner", 600, 0.2)
    await_model(server.http, name)


def cpu_ms(server: Banditd, name: str, units: list[int]) -> float:
    """The decider's, for each request, when they come one at a time."""
    bodies = list(map(encode, _requests(name, units)))
    time_each(server.http, "/decide", bodies[:WARM_UP])
    before = server.cpu_seconds()["decider"]
    _, replies = time_each(server.http, "/decide", bodies[WARM_UP:])
    if not all(reply["logged"] and reply["model_version"] for reply in replies):
        raise Failed("A decision was not logged, or came from an untrained model.")
    return 1000 * (server.cpu_seconds()["decider"] - before) / len(replies)


def compare_cpu(server: Banditd, orders: Orders, options: argparse.Namespace) -> Row:
    orders.stock(server, WITHOUT)
    for name in WITHOUT, WITH:
        train(server, orders, name, options.training)
    visitors = (orders.visitors(WARM_UP + options.requests) for _ in range(options.turns))
    turns = [(cpu_ms(server, WITHOUT, units), cpu_ms(server, WITH, units)) for units in visitors]
    plain, with_history = map(median, zip(*turns, strict=True))
    ratios = [ours / plain for plain, ours in turns]
    return {"No history, ms": plain, "With it, ms": with_history, "Ratio": median(ratios), "Worst turn": max(ratios)}


def parse_options() -> argparse.Namespace:
    parser = new_parser(__doc__, ["import", "cpu"])
    add = parser.add_argument
    add("--store", choices=STORES, default="sqlite", help="to measure on")
    add("--events", type=bounded(int, 1, 10**8), default=10_000_000, help="rows of the orders table")
    add("--units", type=bounded(int, 1, 10**7), default=1_000_000, help="each has at least one order")
    add("--arms", type=bounded(int, SLOTS, 100_000), default=100_000, help="in the catalogue")
    add("--training", type=bounded(int, BATCH, 100_000), default=1000, help="rewarded pages before timing")
    add("--requests", type=bounded(int, BATCH, 10_000), default=300, help="to time in a turn")
    add("--turns", type=bounded(int, 1, 50), default=5, help="of each bandit")
    options = parser.parse_args()
    if options.events < options.units:
        parser.error("--events must be at least --units, since each unit has an order")
    return options


def main() -> None:
    options = parse_options()
    orders = Orders(options.events, options.units, options.arms)
    size = f"{options.units:,} units and {options.arms:,} arms, on {STORE_NAMES[options.store]}"
    with deployment(options.store, store_timeout_ms=5000) as server:
        note(f"Loading {options.arms:,} arms, then {options.events:,} events")
        orders.stock(server, WITH)
        imported = import_orders(server, orders)
        if "import" in options.only:
            print_table(f"Importing {options.events:,} events of {size}", [imported])
        if "cpu" in options.only:
            title = f"Decider's CPU for {SLOTS} slots, {size}: medians of {options.turns} turns"
            print_table(title, [compare_cpu(server, orders, options)])


if __name__ == "__main__":
    run_script(main)
