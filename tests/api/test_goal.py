"""`goal: decide` in the service, and the words and levels of the lift."""

import pytest

from support.calls import Bandit


def play(bandit, rounds=300):
    bandit.play([{}] * rounds, lambda turn, arm: int(turn % 10 < (8 if arm == "red" else 2)))
    bandit.settled()
    bandit.wait_until_served()


@pytest.mark.slow
def test_a_trained_bandit_samples_for_proof_and_keeps_it_through_a_kill(service):
    bandit = Bandit(service).put()
    for _ in range(3):
        play(bandit)
    assert bandit.view()["experiment"] is None
    assert bandit.decide(explain=True)["probabilities"]["red"] > 0.9

    in_flight = bandit.decide_many([{}] * 50)
    bandit.patch(goal="decide")
    chances = bandit.decide(explain=True)["probabilities"]
    assert chances == pytest.approx(dict.fromkeys(chances, 1 / len(chances)))
    bandit.reward_many(in_flight, [0] * 50)
    bandit.play([{}] * 30, lambda *_: 0)
    bandit.wait_for(learned=980)
    assert (bandit.view()["experiment"]["state"], bandit.view()["experiment"]["outcomes"]) == ("running", 30)

    service.kill_learner()
    bandit.play([{}] * 600, lambda turn, arm: int(turn % 10 < (8 if arm == "red" else 2)))
    bandit.wait_for(learned=1580)
    bandit.wait_until_served()
    assert (bandit.view()["experiment"]["state"], bandit.view()["experiment"]["best_arm"]) == ("proven", "red")
    assert bandit.decide(explain=True)["probabilities"]["red"] > 0.9
    service.until(lambda: bandit.learned()["best_arm"] == "red")

    bandit.patch(goal="earn")
    assert bandit.view()["experiment"] is None


@pytest.mark.slow
def test_a_harm_is_never_said_to_be_earned_or_to_win(service):
    bandit = Bandit(service).put(policy={"name": "uniform"}, rollout=0.5, objective={"click": 1, "unsubscribe": -20})
    for turn, made in enumerate(bandit.decide_many([{}] * 900, baseline="red")):
        metrics = {"click": turn % 2, "unsubscribe": int(made["arm"] != "red"), "scroll": int(made["arm"] == "blue")}
        bandit.report(decision_id=made["decision_id"], metrics=metrics)
    bandit.settled()
    lifts = {name: each["baseline"] for name, each in bandit.view()["lift_by_metric"].items()}
    assert lifts["unsubscribe"]["verdict"].startswith("The policy has more of it than the baseline")
    assert lifts["unsubscribe"]["other_level"] == pytest.approx(0, abs=0.05)
    assert lifts["click"]["policy_level"] == pytest.approx(0.5, abs=0.08)
    service.until(lambda: bandit.learned()["outcomes"] == 900)
    harm, unknown = bandit.learned(metric="unsubscribe"), bandit.learned(metric="scroll")
    assert (harm["direction"], harm["best_arm"]) == ("down", "red")
    assert (unknown["direction"], unknown["best_arm"]) == (None, "blue")
