"""Sticky decisions across deciders, one of which is killed."""

from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support.calls import ARMS, Bandit, ok
from support.fleet import lean_server

UNITS, VISITS, BATCH = 10_000, 5, 500


def test_each_unit_sees_one_arm_and_gives_one_outcome(store_flags, tmp_path):
    with (
        lean_server(tmp_path, *store_flags) as first,
        lean_server(tmp_path, *store_flags, "--role", "decider") as second,
    ):
        bandit, seen = Bandit(first).put(policy={"name": "uniform"}, sticky_seconds=3600), defaultdict(set)

        def visit(server, start, **fields):
            requests = [{"bandit": bandit.name, "unit": unit, **fields} for unit in range(start, start + BATCH)]
            try:
                return ok(
                    httpx.post(f"{server.url}/decide/batch", json={"requests": requests}, timeout=120, trust_env=False)
                )["results"]
            except httpx.TransportError:
                return visit(first, start)

        with ThreadPoolExecutor(VISITS) as threads:
            for start in range(0, UNITS, BATCH):
                visits = [threads.submit(visit, (first, second)[turn % 2], start) for turn in range(VISITS)]
                if start == UNITS // 2:
                    visits[0].result()
                    second.kill()
                for answers in visits:
                    for unit, answer in enumerate(answers.result(), start):
                        seen[unit].add((answer["arm"], answer["decision_id"]))
                rewards = [{"bandit": bandit.name, "unit": unit, "reward": 1} for unit in range(start, start + BATCH)]
                ok(first.http.post("/reward/batch", json={"requests": rewards}))

        assert set(map(len, seen.values())) == {1}
        bandit.wait_for(decisions=UNITS, learned=UNITS, unmatched=0)
        shares = Counter(arm for ((arm, _),) in seen.values())
        assert [shares[arm] / UNITS for arm in ARMS] == pytest.approx([1 / 3] * 3, abs=0.025)
        bandit.patch(rollout=0)
        assert {answer["arm"] for answer in visit(first, 0, baseline="red")} == {"red"}
