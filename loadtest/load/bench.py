"""The speed targets in one table: banditd against Vowpal Wabbit behind FastAPI, and against its last release.

The two sides of a row take short turns one after the other, after a turn that warms them up. A figure is the median
of its turns, and a ratio is the median of the turns' ratios, which a machine that changes pace disturbs least. Every
bandit has a trained `auto`. An unlogged decision is an error, and after any error the exit status is 1. A missed
target only shows in the table. It needs wrk, redis-server and the `vw` extra.
"""

import argparse
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple, TypeVar

import numpy as np

from banditd.offline.streams.registry import load_stream
from loadtest.load import catalogue, rounds
from loadtest.load.driver import Driver, await_learner, await_model, call, encode
from loadtest.load.intake import Intake
from loadtest.load.open_loop import Load, OpenLoop, percentiles
from loadtest.load.release import THIS_CHECKOUT, unpacked_release
from loadtest.load.rig import STORE_NAMES, STORES, Banditd, deployment, program
from loadtest.load.serving_speed import Target, peer
from loadtest.load.wrk import FRESH_DIGITS
from loadtest.script import Failed, Row, bounded, new_parser, note, print_table, run_script

T = TypeVar("T")

_CONNECTIONS, _ROUNDS_CONNECTIONS, _CONTEXTS = 32, 64, 4096
_TIMES_THE_PEER = {"sqlite": 4, "redis": 3}
_LATENCY_RATE = 1200
# For parts that count their work: about what the release does in a second.
_OUTCOMES_A_SECOND, _LARGE_REQUESTS_A_SECOND = 5000, 80


class Sample(NamedTuple):
    """What one turn measured."""

    figure: float
    errors: int = 0


Side = Callable[[], Sample]
"""Takes a turn, and returns once its server is at rest."""


def compared(
    work: str, ours: Sequence[Sample], other: str, theirs: Sequence[Sample], *, least: float = 0, most: float = 0
) -> Row:
    """A row of the table. The target for the ratio is one of `least` and `most`."""
    pairs = list(zip(ours, theirs, strict=True))
    ratios = [one.figure / two.figure if two.figure else float("inf") for one, two in pairs]
    ratio, errors = median(ratios), sum(one.errors for one in ours)
    return {
        "Work": work,
        "Ours": float(median(one.figure for one in ours)),
        "Compared with": other,
        "Theirs": float(median(one.figure for one in theirs)),
        "Ratio": ratio,
        "Range": f"{min(ratios):.2f} to {max(ratios):.2f}",
        "Target": f"at least {least:.2g}" if least else f"at most {most:.2g}",
        "Met": "yes" if (ratio >= least if least else ratio <= most) and not errors else "no",
        "Our errors": errors,
        "Their errors": sum(one.errors for one in theirs),
    }


def together(jobs: Iterable[Callable[[], T]]) -> list[T]:
    """For setting up, when nothing is being timed."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda job: job(), jobs))


class Bench:
    """The servers and trained models that the parts share, each made when it is first needed."""

    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options, self.stream, self._stack = options, load_stream(options.stream), stack
        self.part = ExitStack()
        """Closed after each part, so that what the part made cannot disturb the next."""
        self._servers: dict[bool, Banditd] = {}
        self._models: dict[bool, bytes] = {}

    def server(self, *, released: bool = False) -> Banditd:
        if released not in self._servers:
            checkout = (self.options.against or unpacked_release()) if released else THIS_CHECKOUT
            self._servers[released] = self._stack.enter_context(deployment(self.options.store, checkout))
        return self._servers[released]

    def both(self, set_up: Callable[[Banditd], T]) -> list[T]:
        """On our server, and on the release's."""
        return together(lambda released=released: set_up(self.server(released=released)) for released in (False, True))

    def bandit(self, server: Banditd, **config: object) -> Driver:
        """A trained bandit for this part. The release trains its own model, since its files may differ."""
        driver, released = Driver(server.http, self.stream, **config), server is self._servers.get(True)
        self.delete_later(server, driver.path)
        if released in self._models:
            driver.load_model(self._models[released])
        else:
            driver.train(self.options.train)
            self._models[released] = driver.model()
            await_model(server.http, driver.name)
        return driver

    def delete_later(self, server: Banditd, path: str) -> None:
        self.part.callback(call, server.http, "DELETE", path)

    def turns(self, *sides: Side) -> list[list[Sample]]:
        """Each side's samples. The order is reversed every other time, so that no side always follows another."""
        samples: list[list[Sample]] = [[] for _ in sides]
        for number in range(1 + self.options.turns):
            for at in range(len(sides))[:: -1 if number % 2 else 1]:
                samples[at].append(sides[at]())
        return [taken[1:] for taken in samples]

    def under_wrk(self, target: Target, measure: str) -> Side:
        def side() -> Sample:
            turn = target.take_turn(self.options.seconds, [target.server])
            return Sample(getattr(turn, measure), turn.errors)

        return side


def _decide(server: Banditd, bodies: list[bytes], connections: int = _CONNECTIONS, key: str = "") -> Target:
    return Target("/decide", server, "/decide", bodies, connections, key=key)


def _bodies(driver: Driver, fields: Callable[[int], dict[str, object]], count: int = _CONTEXTS) -> list[bytes]:
    return [encode(request | fields(at)) for at, request in enumerate(driver.requests(driver.reader.take(count)))]


def serving(bench: Bench) -> Iterator[Row]:
    key = secrets.token_hex(16)

    def start(store: str, key: str) -> Banditd:
        if store == bench.options.store and not key:
            return bench.server()
        return bench.part.enter_context(deployment(store, THIS_CHECKOUT, key))

    kinds = [(store, needed) for store in STORES for needed in ("", key)]
    vw, *servers = together(
        [partial(bench.part.enter_context, peer("vw", bench.options)), *(partial(start, *kind) for kind in kinds)]
    )
    targets = []
    for (_, needed), server in zip(kinds, servers, strict=True):
        driver = bench.bandit(server)
        own_id = {"decision_id": f"{driver.name}~{FRESH_DIGITS}"} if needed else {}
        targets.append(_decide(server, _bodies(driver, lambda _, own_id=own_id: own_id), key=needed))
    targets.insert(2, _decide(vw, targets[0].bodies))  # Between the two stores, to be near both in time.
    samples = bench.turns(*(bench.under_wrk(target, "rate") for target in targets))
    theirs = samples.pop(2)
    for store, plain in zip(STORES, samples[::2], strict=True):
        work = f"/decide a second, {_CONNECTIONS} connections, {STORE_NAMES[store]}"
        yield compared(work, plain, "Vowpal Wabbit", theirs, least=_TIMES_THE_PEER[store])
    for store, plain, keyed in zip(STORES, samples[::2], samples[1::2], strict=True):
        work = f"The same with a client's id and a key, {STORE_NAMES[store]}"
        yield compared(work, keyed, "without them", plain, least=0.8)


def learning_rounds(bench: Bench) -> Iterator[Row]:
    def side(target: rounds.Target) -> Sample:
        # Twice as long, because a turn includes the wait for the learner's last publication.
        turn = target.take_turn(2 * bench.options.seconds, _ROUNDS_CONNECTIONS)
        return Sample(turn.rate, turn.errors)

    vw, driver = together(
        [partial(bench.part.enter_context, peer("vw-learning", bench.options)), lambda: bench.bandit(bench.server())]
    )
    lines = rounds.lines_of(driver.name, bench.stream.open(1).take(_CONTEXTS))
    targets = rounds.Target("banditd", bench.server(), lines, driver), rounds.Target("Vowpal Wabbit", vw, lines)
    ours, theirs = bench.turns(*(partial(side, target) for target in targets))
    yield compared("Rounds a second: decide, reward and learn", ours, "Vowpal Wabbit", theirs, least=3)


def latency(bench: Bench) -> Iterator[Row]:
    def side(driver: Driver) -> Sample:
        run = OpenLoop(driver, Load(_LATENCY_RATE, 2 * bench.options.seconds, reward_delay=0.05, unrewarded=0)).run()
        driver.acknowledged += run.acknowledged
        driver.await_learning()
        return Sample(percentiles(run.decide_times)["p99 ms"], run.errors.total())

    ours, theirs = bench.turns(*(partial(side, driver) for driver in bench.both(bench.bandit)))
    yield compared(f"p99 at {_LATENCY_RATE:,} rewarded decisions a second, ms", ours, "the release", theirs, most=1 / 3)


def lone(bench: Bench) -> Iterator[Row]:
    targets = bench.both(lambda server: _decide(server, bench.bandit(server).bodies(_CONTEXTS), connections=1))
    ours, theirs = bench.turns(*(bench.under_wrk(target, "serving_cpu_us") for target in targets))
    yield compared("Decider's CPU for a lone request, µs", ours, "the release", theirs, most=0.5)


def rules(bench: Bench) -> Iterator[Row]:
    server, arms = bench.server(), bench.stream.open(0).take(1).arms[0]

    def with_rule(ruled: str, **rule: object) -> list[bytes]:
        listed = [{"id": arm, **rule} if arm == ruled else arm for arm in arms]
        return bench.bandit(server, arms=listed).bodies(_CONTEXTS)

    plain = bench.bandit(server).bodies(_CONTEXTS)
    # The budget is on the commonest arm, so that it is charged. The share is on a rare one, so that it binds.
    budget, share = with_rule("lodgepole", budget={"limit": 10**9}), with_rule("aspen", min_share=0.1)
    sticky = bench.bandit(server, sticky_seconds=86_400)
    repeats = _bodies(sticky, lambda at: {"unit": f"unit-{at}"}, count=1000)
    for _ in range(2):  # The second time covers any that the first left unlogged.
        for start in range(0, len(repeats), 100):
            batch = b'{"requests":[%s]}' % b",".join(repeats[start : start + 100])
            server.http.post("/decide/batch", content=batch)
    first_decisions = sticky.view()["stats"]["decisions"]
    budget, plain, share, repeats = bench.turns(
        *(bench.under_wrk(_decide(server, bodies), "serving_cpu_us") for bodies in (budget, plain, share, repeats))
    )
    if sticky.view()["stats"]["decisions"] > first_decisions:
        raise Failed("The sticky units got new decisions, and not repeats.")
    yield compared("Decider's CPU with a budget, µs", budget, "a plain decision", plain, most=1.3)
    yield compared("Decider's CPU with a min_share, µs", share, "a plain decision", plain, most=1.5)
    yield compared("Decider's CPU for a sticky repeat, µs", repeats, "a plain decision", plain, most=1)


def intake(bench: Bench) -> Iterator[Row]:
    def set_up(server: Banditd) -> Side:
        site = Intake(server)
        bench.delete_later(server, site.path)
        site.take_turn(bench.options.train)
        return lambda: Sample(*site.take_turn(2 * _OUTCOMES_A_SECOND * bench.options.seconds))

    ours, theirs = bench.turns(*bench.both(set_up))
    yield compared("Outcomes a second of the learner's CPU, at 1% clicks", ours, "the release", theirs, least=3)


def _shop_turns(
    bench: Bench, items: int, fields: Callable[[catalogue.Stocked], dict[str, object]]
) -> tuple[list[Sample], list[Sample], list[float]]:
    """Our p50s, the release's, and the milliseconds of all our timed requests."""
    stock = catalogue.Stocked(bench.server(), items)

    def set_up(server: Banditd) -> catalogue.Stocked:
        shop = stock if server is bench.server() else stock.copy_on(server)
        bench.delete_later(server, catalogue.PATH)
        shop.load()
        shop.train(bench.options.shop_train)
        await_model(server.http, catalogue.NAME)
        return shop

    def side(shop: catalogue.Stocked, kept: list[np.ndarray]) -> Sample:
        milliseconds, errors = shop.timed(_LARGE_REQUESTS_A_SECOND * bench.options.seconds, **fields(shop))
        kept.append(milliseconds)
        await_learner(shop.server.http)
        return Sample(float(np.median(milliseconds)), errors)

    our_shop, their_shop = bench.both(set_up)
    times: list[np.ndarray] = []
    ours, theirs = bench.turns(partial(side, our_shop, times), partial(side, their_shop, []))
    return ours, theirs, np.concatenate(times[1:]).tolist()


def arms_by_id(bench: Bench) -> Iterator[Row]:
    count = catalogue.REQUEST_ARMS
    ours, theirs, _ = _shop_turns(bench, count, lambda shop: {"arms": [arm["id"] for arm in shop.arms]})
    yield compared(f"{count} arms with titles, by id: p50, ms", ours, "the release", theirs, most=0.25)


def large_catalogue(bench: Bench) -> Iterator[Row]:
    ours, theirs, times = _shop_turns(bench, bench.options.catalogue, lambda _: {"slots": catalogue.SLOTS})
    work = f"{catalogue.SLOTS} slots from {bench.options.catalogue:,} arms"
    yield compared(f"{work}: p50, ms", ours, "the release", theirs, most=0.5)
    # One turn has too few requests for a p99.
    p99, p50 = np.percentile(times, [99, 50]).tolist()
    errors = sum(one.errors for one in ours)
    yield compared(f"{work}: p99, ms", [Sample(p99, errors)], "our p50", [Sample(p50)], most=2) | {"Range": ""}


PARTS = {
    "serving": serving,
    "rounds": learning_rounds,
    "latency": latency,
    "lone": lone,
    "rules": rules,
    "intake": intake,
    "arms": arms_by_id,
    "catalogue": large_catalogue,
}


def parse_options() -> argparse.Namespace:
    parser = new_parser(__doc__, PARTS)
    add = parser.add_argument
    add("--against", type=Path, metavar="CHECKOUT", help="in place of the release that tests/releases holds")
    add("--store", choices=STORES, default="sqlite", help="of every part but serving, which takes both")
    add("--turns", type=bounded(int, 1, 50), default=3, help="of each side")
    add("--seconds", type=bounded(int, 1, 30), default=1, help="of a turn; rounds, latency and intake take twice that")
    add("--stream", choices=["covertype-sample", "covertype"], default="covertype-sample", help="of the contexts")
    add("--train", type=bounded(int, 1, 10**6), default=10_000, help="rounds learned before the timing starts")
    add("--shop-train", type=bounded(int, catalogue.BATCH, 10**5), default=500, help="the same, for arms and catalogue")
    add("--catalogue", type=bounded(int, 1001, 10**6), default=100_000, help="its arms")
    options = parser.parse_args()
    if options.against and not (options.against / "app" / "banditd").is_dir():
        parser.error(f"{options.against} is not a checkout: it has no app/banditd")
    return options


def main() -> None:
    options, rows = parse_options(), []
    program("wrk")
    try:
        with ExitStack() as stack:
            bench = Bench(options, stack)
            for name in options.only:
                began = perf_counter()
                with bench.part:
                    rows += PARTS[name](bench)
                note(f"{name} took {perf_counter() - began:.0f} s")
    finally:  # A part that fails does not cost the rows before it.
        if rows:
            print_table(f"Medians of {options.turns} turns, on {STORE_NAMES[options.store]} unless a row says", rows)
    sys.exit(any(row["Our errors"] or row["Their errors"] for row in rows))


if __name__ == "__main__":
    run_script(main)
