"""Finding and updating listed arms, and what the list says of those that are off the offer."""

from support.calls import Bandit, ok, refusal


def test_a_search_pages_through_the_ids_that_contain_a_part(service):
    bandit = Bandit(service).put(arms=["Red-1", "blue", "dark-red", "RED-2", 17])
    first = ok(service.http.get(f"{bandit.path}/arms", params={"search": "rEd", "limit": 2}))
    assert ([arm["id"] for arm in first["arms"]], first["next"], first["arm_count"]) == (["RED-2", "Red-1"], "Red-1", 5)
    last = ok(service.http.get(f"{bandit.path}/arms", params={"search": "rEd", "limit": 1, "after": "Red-1"}))
    assert ([arm["id"] for arm in last["arms"]], last["next"]) == (["dark-red"], None)
    assert list(bandit.arms(search="7")) == [17] and not bandit.arms(search="green")


def test_an_update_never_adds_an_arm(bandit):
    def pause(*ids):
        body = {"update": [{"id": id, "enabled": False} for id in ids]}
        return bandit.server.http.patch(f"{bandit.path}/arms", json=body)

    bandit.edit(remove=["red"])
    assert refusal(pause("blue", "red"))[:2] == (404, "unknown_arm")
    assert ok(pause("blue")) == {"added": 0, "changed": 1, "removed": 0, "arm_count": 2}


def test_a_paused_arm_has_no_share(service):
    bandit = Bandit(service).put(policy={"name": "uniform"})
    bandit.play([{}] * 60)
    bandit.settled()
    assert bandit.arms()["red"]["share"] > 0.1
    bandit.edit({"id": "red", "enabled": False})
    assert bandit.arms()["red"]["share"] is None and bandit.arms()["blue"]["share"] > 0.1
    assert bandit.view()["activity"]["arm_shares"].keys() == {"green", "blue"}


def test_an_arm_rests_while_it_is_ahead_of_its_pace(service):
    paced = {"limit": 100, "pace": True}
    arms = [{"id": id, "budget": paced, "ends": "2999-01-01T00:00:00Z"} for id in ("ahead", "spent")]
    bandit = Bandit(service).put(arms=[*arms, "free"])
    bandit.edit({"id": "spent", "set_spent": 100})
    bandit.decide(arms=["ahead"])
    listed = bandit.arms()
    assert {id: arm["resting"] for id, arm in listed.items()} == {"ahead": True, "spent": False, "free": False}
    assert bandit.edit(listed["ahead"])["changed"] == 0
