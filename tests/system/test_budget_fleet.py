"""Budgets, shares and values across three deciders, one of which is killed."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Barrier, Timer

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


def test_no_cap_or_budget_is_passed_across_deciders(store_flags, tmp_path):
    """All deciders go through the same units in step, with single decisions and slates."""
    budgets, rounds = {"spring": 37, "fall": 62, "solo": 19}, 20
    arms = [{"id": f"{name}-{at}", "campaign": name} for name in ("spring", "fall", "free") for at in range(3)]
    arms += [{"id": "solo", "budget": {"limit": budgets["solo"]}}, *(f"house-{at}" for at in range(20))]
    campaigns = [{"id": name, "budget": {"limit": budgets[name]}} for name in ("spring", "fall")]
    caps = [{"limit": 2}, {"limit": 3, "by": "campaign", "seconds": 3600}]
    with ExitStack() as stack:
        flags = *store_flags, "--role", "decider", "--store-timeout-ms", 10_000
        servers = [lean_server(tmp_path, *flags, env={"BANDITD_SEED": str(seed)}) for seed in range(3)]
        for server in servers:
            stack.callback(server.launch().kill)
        for server in servers:
            server.wait_until_ready()
        bandit = Bandit(servers[0]).put(arms=arms, campaigns=campaigns, caps=caps, policy={"name": "uniform"})
        in_step, killing = Barrier(len(servers), timeout=60), Timer(0.005, servers[2].kill)

        def traffic(server):
            shown = []
            with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as http:
                for turn in range(rounds):
                    units = range(4 * turn, 4 * turn + 4)
                    requests = [{"bandit": bandit.name, "unit": u, "slots": n} for u in units for n in (1, 3, 2)]
                    in_step.wait()
                    if server is servers[2] and turn == rounds // 4:
                        killing.start()
                    with suppress(httpx.TransportError):
                        results = ok(http.post("/decide/batch", json={"requests": requests}))["results"]
                        for request, made in zip(requests, results, strict=True):
                            assert made.get("logged", True)
                            shown += [(request["unit"], slot["arm"]) for slot in made["slate"]]
            return shown

        with ThreadPoolExecutor(len(servers)) as threads:
            shown = [pair for each in threads.map(traffic, servers) for pair in each]
        killing.join()

        assert max(Counter(shown).values()) == 2
        by_campaign = Counter((unit, arm.partition("-")[0]) for unit, arm in shown)
        assert max(count for (_, name), count in by_campaign.items() if name not in ("house", "solo")) == 3
        listed = ok(servers[1].http.get(f"{bandit.path}/campaigns"))["campaigns"]
        spent = {each["id"]: each["spent"] for each in listed} | {"solo": bandit.arms()["solo"]["spent"]}
        assert spent == budgets
        totals = Counter(arm.partition("-")[0] for _, arm in shown)
        # The call in flight at the kill may be counted and never shown. Its four units can take three each.
        assert all(limit - 12 <= totals[name] <= limit for name, limit in budgets.items()), totals
