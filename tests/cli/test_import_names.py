"""What an import teaches must reach live requests."""

import hashlib
import json

import msgspec
import pytest

from banditd.offline.logs.writer import write_log
from support.calls import Bandit
from support.logs import colours, command, outcome
from support.service import ListeningService


@pytest.fixture(scope="module")
def shared_service(module_location):
    with ListeningService(module_location) as running:
        yield running


@pytest.fixture
def imported(tmp_path):
    def run(bandit, content, *flags):
        path = tmp_path / "log"
        path.write_text(content) if isinstance(content, str) else write_log(path, content)
        with bandit.server.learning():
            result = command("import", bandit.name, path, "--url", bandit.server.url, *flags)
        return result.stderr + result.stdout

    return run


def trial(column, values, arms):
    """The first arm pays for the first value, and the second for the second."""
    rows = [f"{value}\t{arm}\t{int(v == a)}\n" for v, value in enumerate(values) for a, arm in enumerate(arms)]
    return f"{column}\tarm\treward\n" + "".join(rows) * 100


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["auto", "linucb"])
@pytest.mark.parametrize(
    ("column", "values", "requests"),
    [
        ("user.plan", ["pro", "free"], [lambda v: {"user": {"plan": v}}, lambda v: {"user.plan": v}]),
        ("user.age", [20, 60], [lambda v: {"user": {"age": v}}, lambda v: {"user.age": v}]),
        ("context", ['{"plan": "pro"}', '{"plan": "free"}'], [json.loads]),
        ("tags", ['["p", "q"]', '["r", "s"]'], [lambda v: {"tags": json.loads(v)[::-1]}]),
        ("zip", ["01210", "75001"], [lambda v: {"zip": v}]),
    ],
)
def test_a_request_gets_the_benefit(service, imported, policy, column, values, requests):
    arms = ["5.00", "True"]
    bandit = Bandit(service).put(arms=arms, policy={"name": policy})
    assert "Warning" not in imported(bandit, trial(column, values, arms))
    bandit.wait_until_served()
    for request in requests:
        for value, arm in zip(values, arms, strict=True):
            assert bandit.decide(request(value), arms=arms, explain=True)["probabilities"][arm] > 0.85


@pytest.mark.slow
def test_arms_take_the_bandits_spelling_and_unknown_names_bring_warnings(service, imported):
    bandit = Bandit(service).put(arms=["5.00", "True"])
    text = imported(bandit, trial("zip", ["01210", "75001"], ["5", "true"]))
    assert "learned as the bandit's '5.00', 'True'" in text and "Warning" not in text
    for content, warning in [
        ("zip,arm,reward\n01210,6,1\n", "none of the arms '6'"),
        ("postcode,arm,reward\n01210,5,1\n", "none of the features 'postcode'"),
        ("zip,arm,reward\n75001,5,1\n", "--categorical 'zip'"),
        ("arm,reward\n5,1\n", "no context"),
    ]:
        assert warning in imported(bandit, content)


def test_rows_that_differ_only_in_context_are_both_learned(bandit, imported):
    rows = [outcome(id="visit", time=colours(1)[0].time, context={"page": page}) for page in (1, 2)]
    assert "learned 2 rows" in imported(bandit, rows)


@pytest.mark.slow
def test_a_sorted_log_is_shuffled_and_still_counts_once(bandit, imported):
    content = "arm,reward\n" + "red,0\n" * 100 + "red,1\n" * 100
    text = imported(bandit, content)
    assert "sorted by reward" in text and "learned 200 rows" in text
    text = imported(bandit, content, "--keep-order")
    assert "sorted" not in text and "learned 0 rows" in text


def test_a_folder_is_imported(bandit, tmp_path):
    write_log(tmp_path / "1.parquet", colours(5))
    with bandit.server.learning():
        assert "learned 5 rows" in command("import", bandit.name, tmp_path, "--url", bandit.server.url).stdout


SLOTS = {"_multi": [{"_tag": "5"}], "_slots": [{"_id": "hero", "sj": [{"width": 3}]}]}


@pytest.mark.parametrize(
    ("content", "context", "propensity"),
    [
        ("zip\tarea\ttags\tarm\treward\n01210\tNA\t[1]\t5.00\t1\n", {"zip": 1210.0, "tags": "[1]"}, None),
        (
            json.dumps({"c": SLOTS, "_outcomes": [{"_label_cost": -1, "_a": 0, "_p": 1}]}),
            {"slots": {"hero": {"sj": {"width": 3}}}},
            1.0,
        ),
    ],
)
def test_what_the_first_release_read_otherwise_is_not_learned_again(bandit, imported, content, context, propensity):
    reading = msgspec.json.encode([None, context, "5", propensity, 1.0], order="sorted")
    row = {"key": hashlib.blake2b(reading, digest_size=16).hexdigest(), "outcome": outcome()}
    assert bandit.server.http.post(f"{bandit.path}/history", content=msgspec.json.encode({"rows": [row]})).is_success
    bandit.server.learn()
    assert "learned 0 rows" in imported(bandit, content, *["--categorical", "area"] * ("area" in content))
