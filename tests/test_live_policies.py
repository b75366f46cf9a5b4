"""Every registered policy learns through a real server, and still knows it after a restart."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from banditd.policies.registry import POLICIES
from support.calls import ARMS, Bandit
from support.servers import Server

LESSON, MOST_LESSONS = 90, 30

pytestmark = pytest.mark.parametrize("policy", POLICIES)


def scores_of(bandit):
    return {colour: bandit.decide({"favourite": colour}, explain=True)["scores"] for colour in ARMS}


def lead(scores):
    """The least by which the right arm outscores a wrong one."""
    return min(scores[colour][colour] - scores[colour][arm] for colour in ARMS for arm in ARMS if arm != colour)


def taught(server, policy):
    bandit = Bandit(server, policy).put(policy={"name": policy}, min_exploration=0.5)
    for _ in range(MOST_LESSONS):
        bandit.teach_colours(LESSON)
        if policy == "uniform" or lead(scores_of(bandit)) > 0.2:
            break
    return bandit


def observed(bandit):
    return {"lead": lead(scores_of(bandit)), "learned": bandit.stats()["learned"]}


@pytest.fixture(scope="module")
def lives(request, tmp_path_factory):
    """For each selected policy, its bandit and what it knew before the server was restarted."""
    selected = {item.callspec.params["policy"] for item in request.session.items if item.module is request.module}
    folder = tmp_path_factory.mktemp("live")
    with Server(["--data-dir", folder / "data"], folder) as server:
        with ThreadPoolExecutor(len(selected)) as pool:  # Teaching is mostly waiting, for commits and for models.
            bandits = list(pool.map(lambda policy: taught(server, policy), sorted(selected)))
        before = {bandit.name: (bandit, observed(bandit)) for bandit in bandits}
        assert server.stop() == 0
        server.start()
        yield before


def test_it_learns_over_http(lives, policy):
    _, before = lives[policy]
    assert before["learned"] >= LESSON
    assert before["lead"] == 0 if policy == "uniform" else before["lead"] > 0.1


def test_a_restart_keeps_what_it_learned(lives, policy):
    bandit, before = lives[policy]
    after = observed(bandit)
    assert after["learned"] == before["learned"]
    # Not equality: a policy may score by sampling.
    assert after["lead"] == 0 if policy == "uniform" else after["lead"] > before["lead"] / 2
    bandit.teach_colours(len(ARMS))
    assert bandit.stats()["learned"] == before["learned"] + len(ARMS)
