import json

import pytest

from banditd.service.learning.retention import settled_before, with_milestone
from support.calls import Bandit
from support.service import InProcessService


@pytest.mark.slow
def test_milestones_stay_few_and_keep_an_outcome_only_a_little_too_long():
    milestones, now = [], 1_000_000
    for time in range(0, now + 1, 100):
        milestones = with_milestone(milestones, (time, time))
    assert len(milestones) < 300
    for retention in (500, 20_000, 900_000):
        assert now - 1.07 * retention - 100 <= settled_before(milestones, now - retention) <= now - retention


@pytest.mark.slow
def test_exports_more_often_than_the_retention_miss_nothing_though_the_window_is_longer(location):
    with InProcessService(location, retention_seconds=200, checkpoint_seconds=1) as service:
        bandit = Bandit(service).put(policy={"name": "uniform"}, feedback={"on_silence": 0, "window_seconds": 300})
        made, exported = set(), set()
        for turn in range(30):
            if turn < 18:
                made |= {decision["decision_id"] for decision in bandit.decide_many([{}] * 3)}
            service.pass_time(50)
            service.learn()
            if turn % 3 == 2:
                lines = service.http.get(f"{bandit.path}/outcomes").text.splitlines()
                exported |= {json.loads(line)["id"] for line in lines}
        assert exported == made
        assert not lines, "what is past retention is trimmed"
