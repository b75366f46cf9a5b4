import tracemalloc

import pytest

from banditd.policies.uniform import Uniform
from banditd.store.base import READ_BYTES
from support.calls import Bandit

MEGABYTE = "x" * 1_000_000


@pytest.mark.slow
def test_a_slate_with_a_huge_context_is_decoded_once(service):
    bandit = Bandit(service).put(policy={"name": "uniform"}, arms=list(range(32)), feedback={"on_silence": 0})
    for _ in range(8):
        bandit.decide({"padding": [{}] * 20_000}, slots=32)
    service.pass_time(700)
    tracemalloc.start()
    service.learn()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # Decoded, each context takes 3 MB, and the 256 slots would hold over 300.
    assert (bandit.stats()["learned"], peak < 30e6) == (256, True)


@pytest.mark.slow
def test_reads_and_batches_are_bounded_by_bytes(service):
    bandit = Bandit(service).put(policy={"name": "uniform"})
    decisions = [bandit.decide({"text": MEGABYTE}) for _ in range(30)]
    bandit.reward_many(decisions, [1] * 30)
    start = service.store.bandits.states([bandit.name])[bandit.name].generation
    for entries in (
        service.store.log.read(bandit.name, start, 512),
        service.store.log.fetch(bandit.name, list(range(start + 1, start + 31))),
    ):
        assert READ_BYTES <= sum(len(entry.body) for entry in entries) < READ_BYTES + 1_100_000
    service.learn()
    view = bandit.view()
    assert (view["stats"]["learned"], view["model_version"]) == (30, 4)
    assert len(service.http.get(f"{bandit.path}/outcomes").text.splitlines()) == 30


def test_running_out_of_memory_is_said_and_loses_nothing(service, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    bandit = Bandit(service).put(policy={"name": "uniform"})
    bandit.play([{}] * 4)
    service.learn()
    bandit.play([{}] * 6)
    with monkeypatch.context() as patch:
        patch.setattr(Uniform, "learn", exhausted)
        service.learn()
    assert "MemoryError" in bandit.view()["learner_error"]
    assert f'banditd_learner_stopped{{bandit="{bandit.name}"}} 1.0' in service.http.get("/metrics").text
    service.pass_time(60)
    service.learn()
    view = bandit.view()
    assert (view["learner_error"], view["stats"]["learned"], view["stats"]["skipped"]) == (None, 10, 0)
