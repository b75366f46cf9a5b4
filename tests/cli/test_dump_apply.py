"""`banditd dump` and `banditd apply`."""

import tomllib
from datetime import UTC, datetime

import pytest

from banditd.offline.connection import connect
from banditd.offline.settings.apply import carry_out, planned
from banditd.offline.settings.definition import definition_of
from banditd.records.errors import BanditdError
from banditd.records.limits import Limits
from banditd.records.rollout import Stop
from banditd.service.admin.bandits import config_of
from banditd.service.admin.config_file import read_config_file
from support.calls import Bandit, ok
from support.logs import command
from support.service import ListeningService

ODD_FEATURES = {"a b": 'é "😀"\n\x7f\\', "flag": True, "gaps": [1, None, 2.5e-7], "none": None, "deep": {"": []}}
SHOP = {
    "arms": [
        "red",
        7,
        {"id": "odd", "features": ODD_FEATURES, "when": {"country": ["FR", 1]}, "campaign": "spring", "value": 2},
        {"id": "paced", "budget": {"limit": 90, "pace": True}, "ends": "2999-01-01T00:00:00Z", "min_share": 0.1},
    ],
    "campaigns": [{"id": "spring", "budget": {"limit": 500, "per": "day"}}],
    "caps": [{"limit": 3, "seconds": 60}],
    "objective": {"reward": 1, "unsubscribe": -20},
    "guardrails": {"bounce": {"max_rise": 0.005}},
    "feedback": {"on_silence": 0},
    "timezone": "Europe/Paris",
}


@pytest.fixture(scope="module")
def shared_service(module_location):
    with ListeningService(module_location) as running:
        yield running


@pytest.fixture
def apply(tmp_path):
    def run(bandit, text, *flags):
        (path := tmp_path / "bandit.toml").write_text(text if "[bandits." in text else f"[bandits.x]\n{text}", "utf-8")
        return command("apply", path, "--url", bandit.server.url, "--as", bandit.name, *flags).stdout

    return run


def dump(bandit, *flags):
    return command("dump", bandit.name, "--url", bandit.server.url, *flags).stdout


def body(text):
    return text.partition("\n")[2]


@pytest.mark.slow
def test_a_bandit_is_carried_whole_without_its_spend_and_a_second_run_changes_nothing(service, apply):
    source, copy = Bandit(service, "shop.eu").put(**SHOP), Bandit(service)
    source.edit(*({"id": f"item-{at}", "features": {"price": at}} for at in range(1000)))
    text = dump(source)
    source.edit({"id": "paced", "set_spent": 40})
    source.play([{}] * 10)
    assert dump(source) == text
    assert "arms: 1,004 to add" in apply(copy, text, "--dry-run") and service.http.get(copy.path).status_code == 404
    apply(copy, text)
    assert body(dump(copy)) == body(text)
    assert copy.arms(search="paced")["paced"]["spent"] == 0 and 7 in copy.arms(search="7")
    assert copy.arms(search="odd")["odd"]["features"] | {"none": None} == ODD_FEATURES
    tag = service.http.get(source.path).headers["etag"]
    assert all("no changes" in apply(each, text, "--reset") for each in (source, copy))
    assert service.http.get(source.path).headers["etag"] == tag


@pytest.mark.slow
def test_the_parameters_of_a_policy_survive_the_file(service, apply):
    for name in ("auto", "uniform", "linucb", "neuralbandit3"):
        bandit = Bandit(service).put(policy={"name": name})
        assert "no changes" in apply(bandit, dump(bandit))


def test_what_the_file_lacks_is_cleared_and_each_change_is_shown(service, apply):
    bandit = Bandit(service).put(**SHOP)
    text = 'campaigns = []\narms = ["odd", "new", { id = "paced", budget = { limit = 5 } }]'
    shown = apply(bandit, text)
    assert '~ timezone: "Europe/Paris" -> "UTC"' in shown and "budget.limit 90.0 -> 5.0" in shown
    assert "arms: 1 to add, 2 to change, 2 to remove" in shown and '- "spring"' in shown
    (stored,) = tomllib.loads(dump(bandit))["bandits"].values()
    budget = {"limit": 5, "of": "impressions", "per": "total"}
    assert (stored["arms"], stored["campaigns"]) == (["new", "odd", {"id": "paced", "budget": budget}], [])
    assert "no changes" in apply(bandit, text) and "no changes" in apply(bandit, "")


def test_the_rollout_pauses_and_a_stop_outlast_an_old_file(service, apply):
    bandit = Bandit(service).put(**SHOP)
    old, live = dump(bandit), dump(bandit, "--live")
    bandit.patch(rollout=0, min_exploration=0.3)
    bandit.edit({"id": "red", "enabled": False})
    ok(service.http.patch(f"{bandit.path}/campaigns", json={"upsert": [{"id": "spring", "enabled": False}]}))
    state = service.store.bandits.states([bandit.name])[bandit.name]
    stop = Stop(reason="Breached.", time=datetime.now(UTC).isoformat())
    stopped = config_of(state).model_copy(update={"stopped": stop}).model_dump_json().encode()
    service.store.bandits.configure(bandit.name, stopped, revision=state.revision, reset=False)
    assert "stays so" in apply(bandit, old.replace("limit = 500.0", "limit = 600.0"))
    view = bandit.view()
    assert (view["min_exploration"], view["rollout"], view["campaigns"][0]["enabled"]) == (0.002, 0, False)
    assert bandit.arms()["red"]["enabled"] is False and dump(bandit, "--live").count("enabled = false") == 2
    apply(bandit, live.replace('"red"', '{ id = "red", enabled = true }'))
    assert bandit.view()["rollout"] == 1 and bandit.arms()["red"]["enabled"] and bandit.view()["stopped"]


@pytest.mark.parametrize(("named", "rollout"), [("", 0.1), ("rollout = 0.5", 0.1), ("rollout = 0", 0)])
def test_a_file_never_skips_a_step_of_its_ramp(service, apply, named, rollout):
    bandit, text = Bandit(service).put(rollout=0), f"ramp = {{ steps = [0.1, 0.5] }}\n{named}"
    apply(bandit, text)
    assert "no changes" in apply(bandit, text)
    assert (bandit.view()["rollout"], bandit.view()["ramping"]) == (rollout, bool(rollout))


def test_new_steps_do_not_undo_a_halt_unless_the_file_names_a_rollout(service, apply):
    bandit = Bandit(service).put(ramp={"steps": [0.1, 0.5]})
    bandit.patch(rollout=0)
    apply(bandit, "ramp = { steps = [0.2, 0.5] }")
    assert (bandit.view()["rollout"], bandit.view()["ramping"]) == (0, False)
    apply(bandit, "ramp = { steps = [0.3, 0.5] }\nrollout = 0.3")
    assert (bandit.view()["rollout"], bandit.view()["ramping"]) == (0.3, True)


@pytest.mark.parametrize(("flag", "decisions"), [("--retrain", 1), ("--reset", 0)])
def test_a_new_model_takes_a_flag(service, apply, flag, decisions):
    bandit = Bandit(service).put(arms=[{"id": "red", "value": 3}])
    bandit.decide()
    text = 'policy = { name = "uniform" }\narms = ["blue"]'
    with pytest.raises(BanditdError, match="--retrain"):
        apply(bandit, text)
    assert list(bandit.arms()) == ["red"]
    apply(bandit, text, flag)
    assert (list(bandit.arms()), bandit.stats()["decisions"]) == (["blue"], decisions)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('arms = [7, "7"]', "twice"),
        ('arms = [{ id = "a", min_share = 0.6 }, { id = "b", min_share = 0.6 }]', "add up to 1.2"),
        ('arms = [{ id = "a", budgte = 1 }]', "budgte"),
        ('stopped = { reason = "", time = "" }', "Only the service"),
        ('policy = { name = "nope" }', "nope"),
        ("[bandits.other]", "one bandit"),
    ],
)
def test_a_bad_file_changes_nothing(bandit, apply, text, complaint):
    before = dump(bandit)
    with pytest.raises(BanditdError, match=complaint):
        apply(bandit, f"[bandits.x]\nmin_exploration = 0.5\n{text}")
    assert dump(bandit) == before


@pytest.mark.parametrize("clashes", [False, True])
def test_a_change_in_between_is_never_overwritten(bandit, tmp_path, clashes):
    path = tmp_path / "bandit.toml"
    path.write_text('[bandits.x]\nshortlist = 5\narms = ["pink", { id = "red", value = 2 }]')
    meanwhile = [{"id": "red", "value": 9} if clashes else {"id": "red", "enabled": False}]

    def interfere(_):
        if meanwhile:
            bandit.edit(meanwhile.pop())

    with connect(bandit.server.url) as client:
        plan = planned(client, bandit.name, definition_of(read_config_file(path)["x"]))
        if clashes:
            with pytest.raises(BanditdError, match="Someone else changed"):
                carry_out(client, plan, "", Limits(max_batch_items=1), interfere)
            assert bandit.arms()["red"]["value"] == 9
        else:
            carry_out(client, plan, "", Limits(max_batch_items=1), interfere)
            arms = bandit.arms()
            assert (list(arms), arms["red"]["value"], arms["red"]["enabled"]) == (["pink", "red"], 2, False)
