"""A simulated week of a checkout whose purchases come late: `auto` learning from open windows, against waiting.

The window is 72 hours. Delays are log-normal with a median of one hour. A fourth arm is added on day two.
Where all four are equally good, more than a quarter of the traffic would be a gain from being new.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from unittest.mock import patch

import msgspec
import numpy as np

from banditd.engine.bandit import Engine
from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.offering import Setting
from banditd.engine.deciding import stages
from banditd.engine.deciding.offer import make_offer
from banditd.policies.auto.policy import Auto
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.limits import Limits
from banditd.records.requests import DecideRequest
from loadtest.script import bounded, new_parser, print_table, run_script

HOUR_MS, STEP_MS, DAYS = 3_600_000, 1_800_000, 7
RATES = {"poor": 0.02, "middling": 0.03, "best": 0.05, "new": 0.03}
CONFIG = BanditConfig.from_fields({"feedback": {"on_silence": 0, "window_seconds": 72 * 3600}})


class _Log(list[events.Entry]):
    def add(self, time: int, kind: str, link: int = 0, body: bytes = b"") -> int:
        self.append(events.Entry(len(self) + 1, time, kind, link, body))
        return len(self)

    def entries(self, positions: list[int]) -> Iterator[events.Entry | None]:
        return (self[position - 1] for position in positions)

    def arm_features(self, digests: list[str]) -> dict[str, bytes]:
        return {}


def week(seed: int, requests_a_step: int = 100, rates: dict[str, float] = RATES) -> tuple[float, Counter[str]]:
    """The regret, and how often each arm was shown from day three on."""
    rng, log, limits, shown, regret = np.random.default_rng(seed), _Log(), Limits(), Counter[str](), 0.0
    engine, purchases = Engine(1, CONFIG, log), list[tuple[int, int]]()
    for now in range(STEP_MS, DAYS * 24 * HOUR_MS, STEP_MS):
        while purchases and purchases[0][0] <= now:
            time, position = heapq.heappop(purchases)
            log.add(time, events.REWARD, position, events.encode_event(events.Reward(1)))
        log.add(now, events.TICK)
        engine.apply(log[engine.position :])
        offer = make_offer([arm for arm in rates if arm != "new" or now >= 24 * HOUR_MS])
        requests = [DecideRequest(context={"device": str(rng.integers(3))}) for _ in range(requests_a_step)]
        setting = Setting(CONFIG, Catalogue(), engine.model, limits)
        plans = [stages.plan(request, setting, rng, offer) for request in requests]
        for request, plan, slate in zip(requests, plans, stages.fill(engine.model, plans, 0.002, rng), strict=True):
            decision = stages.record(
                "",
                request,
                msgspec.json.encode(request.context),
                plan,
                slate,
                engine.model.version,
                CONFIG,
                CONFIG.rule,
            )
            position = log.add(now, events.DECISION, now + CONFIG.feedback.window_ms, events.encode_event(decision))
            arm, delay = offer.ids[slate.slots[0].arm], int(HOUR_MS * rng.lognormal(0, 1.5))
            regret += max(rates.values()) - rates[arm]
            shown[arm] += now >= 48 * HOUR_MS
            if rng.random() < rates[arm] and delay < CONFIG.feedback.window_ms:
                heapq.heappush(purchases, (now + delay, position))
    return regret, shown


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--runs", type=bounded(int, 1, 100), default=8, help="seeds")
    seeds = range(parser.parse_args().runs)
    early = [week(seed)[0] for seed in seeds]
    with patch.object(Auto, "learns_early", False):
        ratios = [regret / week(seed)[0] for seed, regret in zip(seeds, early, strict=True)]
    equal = [week(seed, rates=dict.fromkeys(RATES, 0.03))[1] for seed in seeds]
    row = {
        "Regret over waiting's": fmean(ratios),
        "Worst seed": max(ratios),
        "Among four equal arms, the new one's share": fmean(shown["new"] / shown.total() for shown in equal),
    }
    print_table("Slow conversions, simulated", [row])


if __name__ == "__main__":
    run_script(main)
