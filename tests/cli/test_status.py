import json
import re

import pytest

from support.calls import Bandit
from support.canned_server import canned_server
from support.logs import command
from support.service import ListeningService


def test_a_key_that_sees_no_bandit_is_not_told_that_all_is_well():
    with canned_server(lambda *_: (200, b'{"bandits": []}')) as url:
        text = command("status", "--url", url).stdout
    assert "No bandit on this server matches the key" in text and "No findings" not in text


@pytest.mark.slow
def test_it_shows_the_ramp_the_stop_and_which_way_metrics_moved(tmp_path):
    with ListeningService({"data_dir": tmp_path}) as service:
        limits, ramp = {"unsubscribe": {"max_rise": 0.1}}, {"steps": [0.5, 0.9]}
        bandit = Bandit(service, "mail").put(guardrails=limits, ramp=ramp, objective={"sale": 1, "spam": -1})
        assert "mail: The ramp is at 0.5, step 1 of 2." in command("status", "--url", service.url).stdout
        for each in bandit.decide_many([None] * 300, baseline="red"):
            metrics = dict.fromkeys(["unsubscribe", "sale", "spam", "visits"], int(each["source"] == "policy"))
            bandit.report(decision_id=each["decision_id"], metrics=metrics)
        service.learn()
        text = command("status", "--url", service.url).stdout
    assert "mail: Stopped by a guardrail." in text and "UTC, stop: The policy raises 'unsubscribe'" in text
    endings = dict(re.findall(r"mail: '(\w+)' is higher than the baseline's: .* an outcome\.(.*)", text))
    assert endings == {"sale": " That is better.", "spam": " That is worse.", "visits": ""}


def test_it_shows_an_experiments_verdict_and_refusals():
    stats = dict.fromkeys(["decisions", "rewards", "learned", "pending", "mean_reward"], 0) | {"refused": 1200}
    view = {"name": "b", "policy": {"name": "auto"}, "stats": stats, "lift": {}, "findings": []}
    body = json.dumps({"bandits": [view | {"experiment": {"verdict": "a is proven."}}]}).encode()
    with canned_server(lambda *_: (200, body)) as url:
        text = command("status", "--url", url).stdout
    assert "b: a is proven." in text and "b: Requests refused: 1,200." in text
