"""ETag and If-Match, and a PUT whose body could not list the arms."""

import pytest

from support.calls import Bandit, ok, refusal


def tag_of(bandit):
    return bandit.server.http.get(bandit.path).headers["etag"]


def test_a_tag_follows_settings_arms_and_campaigns_but_not_traffic(bandit):
    tags = [tag_of(bandit)]
    for method, path, body in [
        ("PATCH", "", {"rollout": 1, "min_exploration": 0.1}),
        ("PATCH", "/arms", {"upsert": ["pink"]}),
        ("PATCH", "/campaigns", {"upsert": [{"id": "spring"}]}),
        ("PUT", "", {"arms": ["red"]}),
    ]:
        stale, fresh = (
            bandit.server.http.request(method, bandit.path + path, json=body, headers={"If-Match": tag})
            for tag in ('"0-0"', tags[-1])
        )
        assert refusal(stale)[:2] == (412, "precondition_failed") and ok(fresh)
        tags.append(fresh.headers["etag"])
        bandit.play([{}] * 4)
        assert tag_of(bandit) == tags[-1]
    assert refusal(bandit.server.http.delete(bandit.path, headers={"If-Match": tags[0]}))[0] == 412
    ok(bandit.server.http.delete(bandit.path, headers={"If-Match": tags[-1]}))
    assert len({*tags, tag_of(bandit.put())}) == 6


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ([("If-Match", "*")], 200),
        ([("If-Match", '"a,b" , W/"c",TAG')], 200),
        ([("If-Match", '"a"'), ("If-Match", "TAG")], 200),
        ([("If-Match", "W/TAG")], 412),
        ([("If-Match", "")], 412),
        ([("If-None-Match", "*")], 412),
        ([("If-None-Match", "W/TAG")], 412),
        ([("If-None-Match", '"a"')], 200),
    ],
)
def test_lists_weak_tags_and_stars(bandit, headers, status):
    headers = [(name, value.replace("TAG", tag_of(bandit))) for name, value in headers]
    assert bandit.server.http.patch(bandit.path, json={"rollout": 0.5}, headers=headers).status_code == status
    assert bandit.view()["rollout"] == (0.5 if status == 200 else 1)


def test_a_missing_bandit_matches_nothing(service):
    assert service.http.patch("/bandits/new", json={}, headers={"If-Match": "*"}).status_code == 404
    assert service.http.put("/bandits/new", json={}, headers={"If-Match": "*"}).status_code == 412
    assert service.http.put("/bandits/new", json={}, headers={"If-None-Match": "*"}).status_code == 200


def test_a_body_that_could_not_list_its_arms_never_drops_them(service, bandit):
    large = Bandit(service).put()
    large.edit(*range(1000))
    body = large.view()
    for path in ("/bandits/copy", bandit.path):
        status, code, message = refusal(service.http.put(path, json=body))
        assert (status, code) == (409, "would_drop_arms") and "banditd dump" in message
    assert service.http.get("/bandits/copy").status_code == 404 and bandit.view()["arm_count"] == 3
    assert ok(service.http.put(large.path, json=body | {"rollout": 0.5}))["arm_count"] == 1003
    assert ok(service.http.put("/bandits/copy", json={"arms": None}))["arm_count"] == 0
