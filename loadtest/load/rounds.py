"""Rounds a second, with every decision rewarded and learned: banditd against Vowpal Wabbit behind FastAPI.

wrk asks for decisions, and sends each chosen arm's reward at once. A turn lasts until all its rewards are
learned, so a learner that falls behind lowers the rate. Vowpal Wabbit stores nothing, and learns inside /reward.
Then /decide is timed on a fixed schedule at half of banditd's rate, again with every decision rewarded.
It needs wrk and the `vw` extra.
"""

import argparse
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

import msgspec

from banditd.offline.streams.base import Rounds
from banditd.offline.streams.registry import load_stream
from banditd.records.fields import arm_id
from loadtest.load.driver import Driver, encode
from loadtest.load.generate import measure
from loadtest.load.open_loop import Load
from loadtest.load.rig import STORE_NAMES, STORES, Server, deployment, program, since
from loadtest.load.serving_speed import peer
from loadtest.load.wrk import run_wrk
from loadtest.script import Row, bounded, new_parser, note, print_table, run_script

_CONTEXTS = 4096


class _Totals(msgspec.Struct):
    acknowledged: int
    earned: float
    errors: int


class Turn(NamedTuple):
    rate: float
    mean_reward: float
    errors: int
    cpu_us: dict[str, float]
    """For each round, by process."""


@dataclass
class Target:
    title: str
    server: Server
    lines: bytes
    driver: Driver | None = None
    turns: list[Turn] = field(default_factory=list)

    def take_turn(self, seconds: int, connections: int) -> Turn:
        with tempfile.NamedTemporaryFile(prefix="banditd-rounds-") as lines:
            lines.write(self.lines)
            lines.flush()
            cpu, began = self.server.cpu_seconds(), perf_counter()
            printed = run_wrk("rounds.lua", self.server.url, seconds, connections, lines.name)
        totals = msgspec.json.decode(printed, type=_Totals)
        if self.driver:
            # wrk ends with a few rewards unanswered, which the server counts and it does not.
            self.driver.acknowledged = self.driver.view()["stats"]["rewards"]
            self.driver.await_learning()
        rate, spent = totals.acknowledged / (perf_counter() - began), since(cpu, self.server.cpu_seconds())
        count = max(totals.acknowledged, 1)
        return Turn(rate, totals.earned / count, totals.errors, {part: 1e6 * spent[part] / count for part in spent})

    @property
    def rate(self) -> float:
        return median(turn.rate for turn in self.turns)

    def row(self, vw: "Target") -> Row:
        pairs = zip(self.turns, vw.turns, strict=True)
        cpu = {part: median(turn.cpu_us[part] for turn in self.turns) for part in self.turns[0].cpu_us}
        return {
            "Server": self.title,
            "Rounds a second": self.rate,
            "Times Vowpal Wabbit": median(ours.rate / max(theirs.rate, 1) for ours, theirs in pairs),
            "CPU µs a round": ", ".join(f"{part} {spent:,.0f}" for part, spent in cpu.items()),
            "Mean reward": median(turn.mean_reward for turn in self.turns),
            "Errors": sum(turn.errors for turn in self.turns),
        }


def lines_of(bandit: str, rounds: Rounds) -> bytes:
    """As rounds.lua reads them."""
    lines = []
    for context, arms, rewards in zip(rounds.contexts, rounds.arms, rounds.rewards.tolist(), strict=True):
        paid = [b"%s=%s " % (encode(arm_id(arm)), encode(reward)) for arm, reward in zip(arms, rewards, strict=True)]
        lines.append(encode({"bandit": bandit, "context": context}) + b"\t" + b"".join(paid))
    return b"\n".join(lines)


def parse_options() -> argparse.Namespace:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--store", choices=STORES, default="sqlite", help="banditd's")
    add("--stream", choices=["covertype", "covertype-sample"], default="covertype", help="the sample needs no download")
    add("--train", type=bounded(int, 0, 10**7), default=5000, help="rounds learned before the timing starts")
    add("--turns", type=bounded(int, 1, 50), default=3, help="of each server")
    add("--seconds", type=bounded(int, 1, 120), default=5, help="of a turn")
    add("--connections", type=bounded(int, 1, 256), default=64, help="of wrk")
    add("--latency-seconds", type=bounded(float, 0, 600), default=10, help="at half the rate; 0 leaves it out")
    add("--against", type=Path, metavar="CHECKOUT", help="also time this checkout, such as a release")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    program("wrk")
    stream = load_stream(options.stream)
    rounds = stream.open(1).take(_CONTEXTS)
    with ExitStack() as stack:

        def banditd(title: str, checkout: Path | None) -> Target:
            server = stack.enter_context(deployment(options.store, checkout))
            driver = Driver(server.http, stream)
            driver.train(options.train)
            note(f"{title}: process {server.process.pid}")
            return Target(title, server, lines_of(driver.name, rounds), driver)

        ours = banditd(f"banditd on {STORE_NAMES[options.store]}", None)
        others = [banditd("The other checkout", options.against)] if options.against else []
        vw = Target("Vowpal Wabbit", stack.enter_context(peer("vw-learning", options)), lines_of("load", rounds))
        targets = [ours, *others, vw]
        for target in targets:
            target.take_turn(1, options.connections)  # Warms it up.
        for number in range(1, options.turns + 1):
            for target in targets:
                target.turns.append(turn := target.take_turn(options.seconds, options.connections))
                note(f"Turn {number}, {target.title}: {turn.rate:,.0f} rounds a second, {turn.errors:,} errors")
        title = f"{options.stream}: medians of {options.turns} turns of {options.seconds} s"
        print_table(title, [target.row(vw) for target in targets])
        if options.latency_seconds and ours.driver:
            measure(ours.driver, Load(max(ours.rate / 2, 1), options.latency_seconds, unrewarded=0), "At half the rate")


if __name__ == "__main__":
    run_script(main)
