"""`banditd.Bandit`, as a notebook uses it."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

from banditd import Bandit
from support.calls import ARMS, ok


def taught(**fields):
    bandit = Bandit(arms=ARMS, seed=1, **fields)
    for _ in range(10):
        favourites = ARMS * 10
        made = bandit.decide_many([{"context": {"favourite": colour}} for colour in favourites])
        bandit.reward_many(made, [each.arm == colour for each, colour in zip(made, favourites, strict=True)])
    return bandit


def favourites_of(bandit):
    scores = [bandit.decide({"favourite": colour}).scores for colour in ARMS]
    return [max(each, key=each.get) for each in scores]


def test_it_learns_and_a_seed_repeats_a_run():
    one, other = taught(), taught()
    assert favourites_of(one) == favourites_of(other) == ARMS
    assert one.decide({}).probabilities == other.decide({}).probabilities


def test_numpy_values_are_read_as_json_would_be():
    bandit = taught()
    plain = bandit.decide({"age": 3, "taste": [0.5, 1.0], "city": None})
    typed = bandit.decide({"age": np.int64(3), "taste": np.array([0.5, 1.0]), "city": float("nan")})
    assert typed.probabilities == plain.probabilities


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda bandit: Bandit(ARMS, rollout=0.5), "rollout"),
        (lambda bandit: Bandit(ARMS, policy={"name": "nope"}), "nope"),
        (lambda bandit: Bandit().decide({}), "no arms"),
        (lambda bandit: bandit.decide({}, ["a", "a"]), "twice"),
        (lambda bandit: bandit.decide({"when": object()}), "object"),
        (lambda bandit: bandit.reward(bandit.decide(), float("nan")), "finite"),
        (lambda bandit: bandit.reward(bandit.decide(slots=2), 1), "slot"),
        (lambda bandit: bandit.reward_many([bandit.decide()], [1, 0]), "as many"),
        (lambda bandit: bandit.reward("red", 1), "decision that"),
        (lambda bandit: bandit.reward(bandit.decide(), metrics={"a": None}), "one number"),
        (lambda bandit: bandit.reward(bandit.decide(), 1, slot="0"), "slot"),
        (lambda bandit: bandit.decide({}, 5), "list"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(Bandit(ARMS))


@pytest.mark.slow
def test_a_model_goes_to_a_server_and_comes_back(service, bandit, tmp_path):
    taught().save(path := tmp_path / "home.model")
    with service.learning():
        ok(service.http.put(f"{bandit.path}/model", content=path.read_bytes()))
        path.write_bytes(service.http.get(f"{bandit.path}/model").raise_for_status().content)
    bandit.wait_until_served()
    assert bandit.knows_colours()
    assert favourites_of(Bandit.load(path)) == ARMS


def test_the_client_loads_no_numpy():
    program = "import sys; from banditd import Client; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_thompson_scores_each_arm_by_its_counts():
    bandit = Bandit(["a", "b"], seed=0, policy={"name": "thompson"})
    for arm, rewards in {"a": [1, 1, 1, 0], "b": [0, 0]}.items():
        bandit.reward_many(bandit.decide_many([{"arms": [arm]}] * len(rewards)), rewards)
    assert bandit.decide().scores == pytest.approx({"a": 4 / 6, "b": 1 / 4})


@pytest.mark.slow
def test_units_metrics_and_retraining():
    bandit = Bandit(["cheap", "dear"], seed=0, sticky_seconds=60, objective={"click": 1})
    first = bandit.decide(unit="u1")
    assert (bandit.decide({"other": 1}, unit="u1").arm, bandit.decide(unit="u1").repeat) == (first.arm, True)
    statuses = [bandit.reward(unit=unit, metrics={"click": 0}) for unit in ("u1", "u1", "u2")]
    assert statuses == ["accepted", "duplicate", "unmatched"]
    made = bandit.decide_many([{}] * 400)
    earned = {"cheap": {"click": 1, "revenue": 1}, "dear": {"click": 0.3, "revenue": 9}}
    bandit.reward_many(made, [earned[each.arm] for each in made])
    assert bandit.decide().probabilities["cheap"] > 0.9
    bandit.retrain(objective={"revenue": 1}, reward_range=[0, 10])
    assert bandit.decide().probabilities["dear"] > 0.9


def test_a_column_of_rewards_is_refused_and_can_be_sent_again():
    bandit = Bandit(ARMS)
    made = bandit.decide_many([{}] * 4)
    with pytest.raises(ValueError, match="ravel"):
        bandit.reward_many(made, np.ones((4, 1)))
    assert bandit.reward(made[0], 1) == "accepted"


def test_a_clipped_reward_warns():
    bandit = Bandit(ARMS)
    with pytest.warns(UserWarning, match="reward_range"):
        bandit.reward(bandit.decide(), 50)


def test_a_loaded_bandit_is_still_sticky(tmp_path):
    Bandit(ARMS, sticky_seconds=600).save(path := tmp_path / "sticky.model")
    bandit = Bandit.load(path)
    assert [bandit.decide(unit="u1").repeat for _ in range(2)] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_shares_make_up_for_runs_of_luck(seed):
    """Free draws at these shares would be off by 0.7 points on a typical seed."""
    arms = [
        {"id": "capped", "max_share": 0.3},
        {"id": "plain", "cost": 1},
        {"id": "sponsor", "min_share": 0.2, "cost": 2},
    ]
    bandit = Bandit(arms, seed=seed, policy={"name": "thompson"})
    shown = np.array([each.arm for each in bandit.decide_many([{}] * 4000)])
    assert [(shown == "capped").mean(), (shown == "sponsor").mean()] == pytest.approx([0.3, 0.2], abs=0.006)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda bandit: pickle.loads(pickle.dumps(bandit))])
@pytest.mark.parametrize("settings", [{}, {"sticky_seconds": 600}, {"history": True, "caps": [{"limit": 30}]}])
def test_a_copy_goes_on_as_the_original_does(copied, settings):
    def played(bandit):
        arms = []
        for turn in range(20):
            decision = bandit.decide({"odd": turn % 2}, unit=f"u{turn % 7}")
            bandit.reward(decision, int(decision.arm == "a"))
            arms.append((decision.arm, decision.propensity))
        return arms

    original = Bandit(["a", "b", "c"], seed=1, **settings)
    played(original)
    assert played(copied(original)) == played(original)
