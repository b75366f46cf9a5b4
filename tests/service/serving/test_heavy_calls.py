"""Heavy calls let others through, and calls past a queue's bound are refused. Work is counted here, never timed."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest

from banditd.api.app import create_app
from banditd.engine.deciding import predicted
from banditd.records.requests import RewardRequest
from banditd.service.serving import feedback
from banditd.service.settings import Settings
from support.calls import Bandit, ok, refusal
from support.service import InProcessService

ARMS = list(range(1000))
SLATE = {"bandit": "many", "slots": 32}
RANK = {
    "actions": [{"id": str(arm)} for arm in ARMS],
    "slots": [{"id": f"slot {slot}", "baselineAction": str(slot)} for slot in range(32)],
}


@asynccontextmanager
async def serving(folder, **settings):
    """The app on the test's own loop, which fixes the order in which calls begin."""
    app = create_app(Settings(data_dir=folder, store_timeout_ms=10_000, **settings))
    told, said = asyncio.Queue(), asyncio.Queue()
    lifespan = asyncio.create_task(app({"type": "lifespan"}, told.get, said.put))
    await told.put({"type": "lifespan.startup"})
    await said.get()
    try:
        async with httpx.AsyncClient(base_url="http://localhost", transport=httpx.ASGITransport(app)) as http:
            ok(await http.put("/bandits/many", json={"arms": ARMS}))
            ok(await http.put("/bandits/few", json={"arms": ["a", "b"]}))
            yield http
    finally:
        await told.put({"type": "lifespan.shutdown"})
        await lifespan


async def most_in_one_turn(call, done):
    """The call's response, and the most that `done` grew by while the loop ran nothing else."""
    task, most = asyncio.create_task(call), 0
    while not task.done():
        before = sum(done)
        await asyncio.sleep(0)
        most = max(most, sum(done) - before)
    return task.result(), most


@pytest.fixture
def arms_scored(monkeypatch):
    def counting(probabilities, *rest):
        counts.append(probabilities.size)
        return draw(probabilities, *rest)

    counts, draw = [], predicted.draw
    monkeypatch.setattr(predicted, "draw", counting)
    return counts


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/decide", SLATE),
        ("/decide/batch", {"requests": [SLATE] * 2}),
        ("/decide/batch", {"requests": [{"bandit": "many"}] * 40}),
        ("/bandits/many/personalizer/v1.0/multislot/rank", RANK),
    ],
)
async def test_few_arms_are_scored_in_one_turn_of_the_loop(tmp_path, arms_scored, path, body):
    async with serving(tmp_path) as http:
        response, most = await most_in_one_turn(http.post(path, json=body), arms_scored)
    assert response.is_success and sum(arms_scored) > 30_000 and most <= 3000


@pytest.mark.anyio
async def test_a_large_batch_is_parsed_in_slices(tmp_path, monkeypatch):
    parsed, parse = [], RewardRequest.from_json
    monkeypatch.setattr(RewardRequest, "from_json", lambda text: (parsed.append(len(text)), parse(text))[1])
    batch = {"requests": [{"decision_id": "x" * 10_000, "reward": 1}] * 100}
    async with serving(tmp_path) as http:
        response, most = await most_in_one_turn(http.post("/reward/batch", json=batch), parsed)
    assert len(ok(response)["results"]) == len(parsed) == 100 and most < 100_000


@pytest.mark.anyio
async def test_the_contexts_of_many_events_are_flattened_in_slices(tmp_path, monkeypatch):
    sizes, flatten = [], feedback.flatten
    monkeypatch.setattr(feedback, "flatten", lambda each, limits: (sizes.append(len(each)), flatten(each, limits))[1])
    event = {"bandit": "few", "unit": "ann", "arm": "a", "context": {f"feature{at}": 1 for at in range(1000)}}
    async with serving(tmp_path) as http:
        ok(await http.patch("/bandits/few", json={"history": True}))
        response, most = await most_in_one_turn(http.post("/events/batch", json={"requests": [event] * 50}), sizes)
    assert ok(response)["results"] == [{"status": "accepted"}] * 50 and most <= 10_000


@pytest.mark.anyio
async def test_a_bystander_is_logged_while_the_heavy_queue_is_full(tmp_path, arms_scored):
    async with serving(tmp_path, max_queued_calls=8) as http:
        heavy = asyncio.create_task(http.post("/decide/batch", json={"requests": [SLATE] * 20}))
        while 1000 not in arms_scored:
            await asyncio.sleep(0)
        assert refusal(await http.post("/decide", json=SLATE))[:2] == (503, "overloaded")
        assert ok(await http.post("/decide", json={"bandit": "few"}))["logged"] and not heavy.done()
        assert [(reply["logged"], len(reply["slate"])) for reply in ok(await heavy)["results"]] == [(True, 32)] * 20


@pytest.mark.anyio
async def test_a_batch_outlasts_a_change_of_its_bandit(tmp_path, arms_scored):
    async with serving(tmp_path) as http:
        heavy = asyncio.create_task(http.post("/decide/batch", json={"requests": [SLATE] * 10}))
        while 1000 not in arms_scored:
            await asyncio.sleep(0)
        ok(await http.patch("/bandits/many", json={"arms": ARMS[:500]}))
        assert all(reply["logged"] for reply in ok(await heavy)["results"])
        assert ok(await http.get("/bandits/many"))["stats"]["decisions"] == 10


@pytest.mark.anyio
async def test_calls_past_the_bound_are_refused_and_leave_nothing(tmp_path):
    async def six_at_once(path, bodies):
        responses = await asyncio.gather(*(http.post(path, json=body) for body in bodies))
        assert [response.status_code for response in responses] == [200] * 4 + [503] * 2
        assert refusal(responses[-1])[1] == "overloaded" and responses[-1].headers["retry-after"] == "1"
        return [response.json() for response in responses[:4]]

    async with serving(tmp_path, max_queued_calls=4) as http:
        decisions = [each for _ in range(2) for each in await six_at_once("/decide", [{"bandit": "few"}] * 6)]
        await six_at_once("/reward", [{"decision_id": each["decision_id"], "reward": 1} for each in decisions[:6]])
        stats = ok(await http.get("/bandits/few"))["stats"]
    assert (stats["decisions"], stats["rewards"]) == (8, 4)


@pytest.mark.slow
def test_a_seeded_server_gives_a_sliced_batch_the_same_arms_in_its_order(tmp_path):
    def slates(folder):
        with InProcessService({"data_dir": folder}) as service:
            names = [Bandit(service, name).put(arms=ARMS).name for name in "ab"]
            requests = [{"bandit": names[row % 2], "slots": 1 + row % 5} for row in range(20)]
            return [
                each["slate"] for each in ok(service.http.post("/decide/batch", json={"requests": requests}))["results"]
            ]

    first = slates(tmp_path / "first")
    assert first == slates(tmp_path / "second") and list(map(len, first)) == [1, 2, 3, 4, 5] * 4
