"""How a release's folder is opened, and the tests that hold for every release. They use the public interface alone."""

import json
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.calls import ARMS, Bandit, ok, refusal
from support.servers import RedisServer, Server, clean_environment, eventually

STORES = ["sqlite", "redis"]
KEYS = {"BANDITD_API_KEY": "caller-key", "BANDITD_ADMIN_KEY": "admin-key"}
ACCEPTED, DUPLICATE = {"status": "accepted"}, {"status": "duplicate"}
# Another processor rounds float32 sums differently.
TOLERANCE = 1e-4

both_ages = pytest.mark.parametrize("age", ["before_checkpoint", "after_checkpoint"])
every_export = pytest.mark.parametrize("export", ["outcomes.jsonl", "outcomes.parquet", "outcomes.dsjson"])


class Release:
    def __init__(self, name):
        self.folder = Path(__file__).parent / name
        self.expected = json.loads((self.folder / "expected.json").read_text())
        self.bandits = list(self.expected["sqlite"]["bandits"])

    def unpack(self, part, folder):
        with tarfile.open(self.folder / "stored.tar.xz") as archive:
            for member in archive:
                if member.isfile() and member.name.startswith(f"{part}/"):
                    path = folder / Path(member.name).relative_to(part)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(archive.extractfile(member).read())


def run(*arguments, folder):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=clean_environment(KEYS), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def previews(bandit, expected):
    path = f"{bandit.path}/preview"
    return [ok(bandit.server.http.post(path, json=each["trial"])) for each in expected["predictions"]]


def tolerance_of(prediction):
    # Where scores come from random draws, `spread` is the range of ten of the release's answers.
    return TOLERANCE + 4 * prediction["spread"]


def assert_predicts(found, expected):
    for preview, prediction in zip(found, expected["predictions"], strict=True):
        for field, values in prediction["answer"].items():
            assert preview[field] == pytest.approx(values, abs=tolerance_of(prediction))


def restricted(found, expected):
    """`found` without the fields that later releases have added."""
    if isinstance(expected, dict):
        return {field: restricted(found[field], value) for field, value in expected.items()}
    if isinstance(expected, list):
        return [restricted(*pair) for pair in zip(found, expected, strict=True)]
    return found


def download(bandit):
    """It answers once the learner has read the whole log."""
    return bandit.server.http.get(f"{bandit.path}/model").raise_for_status().content


@contextmanager
def decider_on(store, folder):
    """A decider on the unpacked data, and a function that starts a learner beside it."""
    with ExitStack() as stack:
        if store == "redis":
            flags = ["--redis-url", stack.enter_context(RedisServer(folder / "data", "--appendonly", "no")).url]
        else:
            flags = ["--data-dir", folder / "data"]
        flags += ["--saved-models", 20]
        server = stack.enter_context(Server([*flags, "--role", "decider"], folder, KEYS))
        server.http.headers["Authorization"] = f"Bearer {KEYS['BANDITD_ADMIN_KEY']}"
        yield server, lambda: stack.enter_context(Server([*flags, "--role", "learner"], folder, KEYS))


@contextmanager
def open_release(release, store, folder):
    """A server on the release's data, and all that it showed before any test could change it.

    The learner starts late, so that the stored serving models are seen before the checkpoints replace them.
    """
    expected, names = release.expected[store], release.bandits
    release.unpack(store, folder)
    with decider_on(store, folder) as (server, start_learner):
        bandits = {name: Bandit(server, name) for name in names}

        def observe(name, stage):
            bandit = bandits[name]
            return SimpleNamespace(view=bandit.view(), previews=previews(bandit, expected["bandits"][name][stage]))

        def catch_up(name):
            bandit, model = bandits[name], download(bandits[name])
            eventually(lambda: bandit.stats()["learned"] >= expected["bandits"][name]["caught_up"]["stats"]["learned"])
            bandit.wait_until_served()
            return model

        stored = {name: observe(name, "stored") for name in names}
        saved_models = {name: ok(server.http.get(f"/bandits/{name}/models"))["models"] for name in names}
        start_learner()
        with ThreadPoolExecutor(4) as pool:
            recovered_models = dict(zip(names, pool.map(catch_up, names), strict=True))
        yield SimpleNamespace(
            server=server,
            folder=folder,
            expected=expected,
            bandits=bandits,
            stages={"stored": stored, "caught_up": {name: observe(name, "caught_up") for name in names}},
            saved_models=saved_models,
            recovered_models=recovered_models,
            outcomes=list(map(json.loads, server.http.get("/bandits/shop/outcomes").text.splitlines())),
        )


class Contract:
    """A subclass sets `release`. Its module has the fixtures `opened`, and `name` for each bandit."""

    release: Release

    @pytest.mark.parametrize("stage", ["stored", "caught_up"])
    def test_configuration_counts_and_predictions_are_unchanged(self, opened, name, stage):
        found, expected = opened.stages[stage][name], opened.expected["bandits"][name]
        assert found.view["learner_error"] is None
        assert restricted(found.view, expected["config"]) == expected["config"]
        expected = expected[stage]
        assert restricted(found.view["stats"], expected["stats"]) == pytest.approx(expected["stats"])
        assert found.view["model_version"] == expected["model_version"]
        if stage == "caught_up" and name.startswith("auto"):
            # `auto` has changed, so it learns the end of the log in its own way. It must decide as well as it did.
            for preview, prediction in zip(found.previews, expected["predictions"], strict=True):
                chances = prediction["answer"]["probabilities"]
                best = max(chances, key=chances.get)
                assert chances[best] < 0.9 or preview["probabilities"][best] > chances[best] - 0.05
            return
        committee = restricted(found.view["committee"], expected["committee"])
        assert committee == pytest.approx(expected["committee"], abs=TOLERANCE)
        assert_predicts(found.previews, expected)

    def test_the_log_gives_the_same_outcomes(self, opened):
        assert restricted(opened.outcomes, opened.expected["outcomes"]) == opened.expected["outcomes"]

    def test_an_open_decision_repeats_its_answer_and_is_learned_from(self, opened, name):
        bandit, http = opened.bandits[name], opened.server.http
        download(bandit)
        before, slots = bandit.view(), 0
        for own in opened.expected["bandits"][name]["own_ids"]:
            request, first = own["request"], own["answer"]
            assert restricted(ok(http.post("/decide", json=request)), first) == first
            assert refusal(http.post("/decide", json=request | {"context": {}}))[:2] == (409, "decision_id_in_use")
            for slot in range(request.get("slots", 1)):
                assert bandit.reward(first, 1, bandit=name, slot=slot) == ACCEPTED
                slots += 1
        # Summed rewards are learned only when their window closes.
        learned = 0 if name == "summed" else slots
        stats = before["stats"]
        bandit.wait_for(
            decisions=stats["decisions"], rewards=stats["rewards"] + slots, learned=stats["learned"] + learned
        )
        assert bandit.stats()["skipped"] == 0

    @both_ages
    def test_each_kind_of_open_decision_keeps_its_state(self, opened, age):
        shop, summed, http = opened.bandits["shop"], opened.bandits["summed"], opened.server.http
        made = {kind: {"decision_id": decision_id} for kind, decision_id in opened.expected["open_ids"][age].items()}
        before = shop.stats()

        assert shop.reward(made["rewarded"], 1) == DUPLICATE
        assert refusal(shop.try_reward(made["voided"], 1))[:2] == (410, "decision_voided")
        assert refusal(shop.try_reward(made["slate"], 1))[:2] == (422, "slot_required")
        assert shop.reward(made["slate"], 1, slot="middle") == DUPLICATE
        assert summed.reward(made["summed"], 2, reward_id="first") == DUPLICATE
        assert summed.reward(made["summed"], 3, reward_id="second") == ACCEPTED

        assert ok(http.post("/activate", json=made["deferred"])) == ACCEPTED
        assert ok(http.post("/reward", json=made["public"] | {"reward": 1}, headers={"Authorization": ""})) == ACCEPTED
        for kind in ("plain", "deferred", "keyed", "described"):
            assert shop.reward(made[kind], 1) == ACCEPTED
        for kind, slot in [("slate", "top"), ("slate", 2), ("activated", 0)]:
            assert shop.reward(made[kind], 0, slot=slot) == ACCEPTED
        shop.wait_for(learned=before["learned"] + 8, pending=before["pending"] - 8, skipped=0)

        outcomes = map(json.loads, http.get(f"{shop.path}/outcomes").text.splitlines())
        (described,) = (each for each in outcomes if each["id"] == made["described"]["decision_id"])
        assert described["arms"][1] == {"id": 7, "features": {"price": 70, "batch": age.partition("_")[0]}}

    def test_a_patch_keeps_the_model(self, opened, name):
        bandit, http, expected = opened.bandits[name], opened.server.http, opened.expected["bandits"][name]
        before = bandit.view()
        patched = ok(http.patch(bandit.path, json={"rollout": 0.5}))
        # A deployment script sends its whole configuration again, as the release spelled it out.
        put = ok(http.put(bandit.path, json=expected["config"]))
        assert (patched["rollout"], put["rollout"]) == (0.5, expected["config"]["rollout"])
        for view in (patched, put):
            assert (view["model_version"], view["stats"]) == (before["model_version"], before["stats"])

    def test_it_learns_on_and_goes_back_to_each_old_model(self, opened, name):
        bandit, http, expected = opened.bandits[name], opened.server.http, opened.expected["bandits"][name]

        def learn_new_rows(key):
            """Returns the scores that follow."""
            learned, context = bandit.stats()["learned"], expected["saved"]["predictions"][0]["trial"]["context"]
            rows = [{"format": 1, "context": context, "arms": ARMS, "arm": arm, "propensity": 0.3} for arm in ARMS] * 20
            rows = [{"key": f"{key}-{at}", "outcome": row | {"reward": at % 2}} for at, row in enumerate(rows)]
            # The release imported this key.
            rows.append(rows[0] | {"key": "row-0"})
            assert ok(http.post(f"{bandit.path}/history", json={"rows": rows})) == {"accepted": 60, "duplicate": 1}
            bandit.wait_for(learned=learned + 60, skipped=0)
            bandit.wait_until_served()
            return previews(bandit, expected["saved"])[0]["scores"]

        def assert_goes_on_learning(key):
            before = previews(bandit, expected["saved"])[0]["scores"]
            unchanged = pytest.approx(before, abs=tolerance_of(expected["saved"]["predictions"][0]))
            assert learn_new_rows(key) != unchanged or name == "uniform"

        assert restricted(opened.saved_models[name], expected["saved_models"]) == expected["saved_models"]
        assert_goes_on_learning("after-checkpoint")

        ok(http.post(f"{bandit.path}/rollback", json={"model_version": expected["saved"]["model_version"]}))
        assert_predicts(previews(bandit, expected["saved"]), expected["saved"])
        assert_goes_on_learning("after-rollback")

        ok(http.put(f"{bandit.path}/model", content=(opened.folder / "models" / f"{name}.model").read_bytes()))
        assert_predicts(previews(bandit, expected["saved"]), expected["saved"])

        # This file holds what today's learner read from the release's checkpoint.
        ok(http.put(f"{bandit.path}/model", content=opened.recovered_models[name]))
        assert_predicts(previews(bandit, expected["caught_up"]), expected["caught_up"])

    def test_an_old_model_file_fits_a_new_bandit_with_the_defaults(self, opened):
        bandit, saved = Bandit(opened.server).put(), opened.expected["bandits"]["auto"]["saved"]
        ok(opened.server.http.put(f"{bandit.path}/model", content=(opened.folder / "models/auto.model").read_bytes()))
        assert_predicts(previews(bandit, saved), saved)

    @every_export
    def test_an_old_export_is_imported(self, opened, export, tmp_path):
        bandit = Bandit(opened.server).put(policy={"name": "linucb"})
        run(
            "-m",
            "banditd",
            "import",
            bandit.name,
            self.release.folder / export,
            "--url",
            opened.server.url,
            "--clip",
            folder=tmp_path,
        )
        rewards = [min(outcome["reward"], 1) for outcome in self.release.expected["sqlite"]["outcomes"]]
        assert bandit.wait_for(learned=len(rewards))["mean_reward"] == pytest.approx(sum(rewards) / len(rewards))

    @every_export
    def test_an_old_export_is_evaluated_as_before(self, export, tmp_path):
        printed = run(
            "-m", "banditd", "evaluate", self.release.folder / export, "--policy", "arm:red", "--json", folder=tmp_path
        )
        found, expected = json.loads(printed), self.release.expected["exports"][export]
        assert found["rows"] == expected["rows"] == len(self.release.expected["sqlite"]["outcomes"])
        for estimate in ("observed", "ips", "snips"):
            assert found[estimate]["value"] == pytest.approx(expected[estimate]["value"])
