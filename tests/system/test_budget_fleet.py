"""Budgets, shares and values across three deciders, one of which is killed."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from support.calls import Bandit, ok
from support.fleet import lean_server
from support.servers import eventually

LIMIT, BATCH, TURNS = 1500, 50, 80
CLICKS = {"ad": 0.9, "capped": 0.8, "plain": 0.5, "sponsor": 0.1}
RULES = [
    {"id": "ad", "budget": {"limit": LIMIT, "per": "total"}},
    {"id": "capped", "max_share": 0.3},
    {"id": "sponsor", "min_share": 0.2},
]


def arms_shown(http, name):
    """A killed decider's traffic is lost."""
    try:
        response = http.post("/decide/batch", json={"requests": [{"bandit": name}] * BATCH})
    except httpx.TransportError:
        return []
    return [decision["arm"] for decision in ok(response)["results"]]


def test_rules_hold_across_deciders(store_flags, tmp_path):
    with ExitStack() as stack:
        servers = [
            lean_server(tmp_path, *store_flags, "--role", role, env={"BANDITD_SEED": str(seed)})
            for seed, role in enumerate(["all", "decider", "decider"])
        ]
        for server in servers:
            stack.enter_context(server)
        first, second, doomed = servers
        bandit = Bandit(first).put(arms=list(CLICKS), policy={"name": "thompson"})
        for arm, rate in CLICKS.items():
            bandit.play([None] * 300, lambda turn, _, rate=rate: int(turn % 10 < 10 * rate), arms=[arm])
        bandit.wait_for(learned=300 * len(CLICKS))

        def traffic(server):
            shown = Counter()
            with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http:
                for _ in range(TURNS):
                    shown.update(arms_shown(http, bandit.name))
                    answered[server.url] += 1
            return shown

        bandit.edit(*RULES)
        for server in servers:
            Bandit(server, bandit.name).wait_until_served()
        answered = Counter()
        with ThreadPoolExecutor(len(servers)) as threads:
            running = [threads.submit(traffic, server) for server in servers]
            eventually(lambda: answered[doomed.url] >= 3)
            doomed.kill()
            shown = sum((each.result() for each in running), Counter())

        # The batch that was in flight at the kill may be counted by the store, and never shown.
        assert LIMIT - BATCH <= shown["ad"] < 1.01 * LIMIT
        assert LIMIT <= Bandit(second, bandit.name).arms()["ad"]["spent"] < 1.01 * LIMIT
        assert shown["sponsor"] / shown.total() == pytest.approx(0.2, abs=0.01)
        assert shown["capped"] / shown.total() < 0.3 + 0.01

        bandit.edit({"id": "sponsor", "value": 20})
        eventually(lambda: arms_shown(second.http, bandit.name).count("sponsor") > 0.9 * BATCH)
        bandit.edit({"id": "sponsor", "cost": 5})
        eventually(lambda: arms_shown(second.http, bandit.name).count("sponsor") < 0.4 * BATCH)
