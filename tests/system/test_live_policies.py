"""Every registered policy learns through a real server, and still knows it after a restart."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from banditd.policies.registry import POLICIES
from support.calls import ARMS, LESSON, Bandit
from support.servers import Server

MOST_LESSONS = 30
FLOOR = 0.5
# The floor alone gives each arm a sixth, and an untaught policy as much again. The most is two thirds.
LEARNED = 0.55

pytestmark = pytest.mark.parametrize("policy", POLICIES)


def answers_of(bandit):
    decisions = bandit.decide_many([{"favourite": colour} for colour in ARMS], explain=True)
    return [{key: each[key] for key in ("arm", "probabilities", "scores", "model_version")} for each in decisions]


def least_chance_of_the_right_arm(answers):
    return min(answer["probabilities"][colour] for answer, colour in zip(answers, ARMS, strict=True))


def taught(server, policy):
    bandit = Bandit(server, policy).put(policy={"name": policy}, min_exploration=FLOOR)
    if policy == "thompson":  # It ignores the context, so its lesson is that one arm is always right.
        bandit.play([None] * LESSON, lambda _, arm: int(arm == "red"))
        bandit.wait_for(learned=LESSON)
        bandit.wait_until_served()
        return bandit, answers_of(bandit), LESSON
    for _ in range(MOST_LESSONS):
        bandit.teach_colours(LESSON)
        answers = answers_of(bandit)
        if policy == "uniform" or least_chance_of_the_right_arm(answers) > LEARNED:
            break
    return bandit, answers, bandit.stats()["learned"]


@pytest.fixture(scope="module")
def lives(request, tmp_path_factory):
    """For each selected policy: its bandit, and its answers and count of outcomes before the server was restarted."""
    selected = {item.callspec.params["policy"] for item in request.session.items if item.module is request.module}
    folder = tmp_path_factory.mktemp("live")
    with Server(["--data-dir", folder / "data"], folder) as server:
        with ThreadPoolExecutor(len(selected)) as pool:  # Teaching is mostly waiting, for commits and for models.
            before = dict(zip(selected, pool.map(lambda policy: taught(server, policy), selected), strict=True))
        assert server.stop() == 0
        server.start()
        yield before


def test_it_learns_over_http(lives, policy):
    _, answers, learned = lives[policy]
    assert learned >= LESSON
    if policy == "uniform":
        assert least_chance_of_the_right_arm(answers) == pytest.approx(1 / len(ARMS))
    elif policy == "thompson":
        assert min(answer["probabilities"]["red"] for answer in answers) > LEARNED
    else:
        assert least_chance_of_the_right_arm(answers) > LEARNED


def test_a_restart_keeps_what_it_learned(lives, policy):
    bandit, answers, learned = lives[policy]
    assert (answers_of(bandit), bandit.stats()["learned"]) == (answers, learned)
    bandit.teach_colours(len(ARMS))
    assert bandit.stats()["learned"] == learned + len(ARMS)
