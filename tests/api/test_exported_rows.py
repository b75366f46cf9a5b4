"""A row says what happened, whatever the bandit's settings have since become."""

from support.calls import Bandit


def test_a_row_has_a_metric_that_came_after_the_window_was_shortened(service):
    bandit = Bandit(service).put(objective={"click": 1})
    made = bandit.decide()
    bandit.patch(feedback={"window_seconds": 5})
    bandit.send("reward", made, metrics={"click": 1})
    service.pass_time(60)
    bandit.decide()
    polled = bandit.outcomes(final=True)
    assert bandit.send("reward", made, metrics={"revenue": 59}) == "accepted"
    service.pass_time(610)
    service.learn()
    polled += bandit.outcomes(final=True, **({"after": polled[-1]["cursor"]} if polled else {}))
    assert [row["metrics"] for row in polled] == [{"click": 1, "revenue": 59}]


def test_a_retraining_leaves_exported_rows_as_they_were(service):
    bandit = Bandit(service).put(objective={"revenue": 1}, reward_range=[-10, 10])
    early, late = bandit.decide_many([None] * 2)
    bandit.send("reward", early, metrics={"revenue": 10})
    before = bandit.outcomes()
    bandit.patch("?retrain=true", objective={"revenue": -1})
    bandit.send("reward", late, metrics={"revenue": 10})
    service.learn()
    assert [row["reward"] for row in bandit.outcomes()] == [10, -10]
    assert bandit.outcomes()[:1] == before
    assert [row["reward"] for row in bandit.outcomes(after=before[0]["cursor"])] == [-10]


def test_a_row_keeps_the_rollout_of_its_time(bandit):
    for rollout in 1, 0.25:
        bandit.patch(rollout=rollout)
        bandit.play([None], baseline="red")
    rows = [(row["rollout"], row["forced"], row["repeat"]) for row in bandit.outcomes()]
    assert rows == [(1, False, False), (0.25, False, False)]


def test_requests_that_could_not_have_their_baseline_are_on_neither_side(service):
    """No arm is better than another here, but visitors from abroad, who cannot have the baseline, always click."""
    bandit = Bandit(service).put(arms=[{"id": "old", "when": {"country": ["FR"]}}, "new"], rollout=0.5)
    bandit.play([{"country": "FR"}] * 60, lambda *_: 0, baseline="old")
    bandit.play([{"country": "DE"}] * 40, lambda *_: 1, baseline="old")
    bandit.wait_for(learned=100)
    points = bandit.view()["activity"]["reward_over_time"]
    assert {point[side] for point in points for side in ("policy", "baseline")} - {None} == {0}
    assert sum(point["policy_outcomes"] + point["baseline_outcomes"] for point in points) == 60
    assert [row["forced"] for row in bandit.outcomes()] == [False] * 60 + [True] * 40
