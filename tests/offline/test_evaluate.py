import msgspec
import numpy as np
import pytest
from estimators.bandits import ips, snips

from banditd.offline.logs.writer import write_log
from banditd.records.errors import Invalid
from loadtest.quality import evaluation_coverage
from support.logs import colours, command, evaluated, outcome


@pytest.fixture
def saved(tmp_path):
    def save(outcomes):
        write_log(tmp_path / "log.jsonl", outcomes)
        return tmp_path / "log.jsonl"

    return save


@pytest.mark.slow
def test_a_learner_beats_the_log_and_a_fixed_arm_does_not(saved):
    auto, blue = evaluated(saved(colours(1500)), "auto", "arm:blue")
    assert (auto["rows"], auto["verdict"], auto["trained_on_log"], auto["warnings"]) == (
        1500,
        "better than the log",
        True,
        [],
    )
    assert auto["dr"]["low"] > 0.8 and auto["observed"]["value"] == pytest.approx(1 / 3, abs=0.03)
    assert (blue["verdict"], blue["trained_on_log"], blue["largest_weight"]) == ("not enough data", False, 5)
    for estimator in "ips", "snips", "dr":
        assert blue[estimator]["low"] < 1 / 3 < blue[estimator]["high"]


def test_the_command_agrees_with_vw_estimators_on_any_range(saved):
    outcomes = [msgspec.structs.replace(each, reward=40 * each.reward - 35) for each in colours(300)]
    uniform, green = evaluated(saved(outcomes), "uniform", "arm:green")
    for ours, chance in (uniform, lambda arm: 1 / 3), (green, lambda arm: arm == "green"):
        for name, theirs in ("ips", ips.Estimator()), ("snips", snips.Estimator()):
            for each in outcomes:
                theirs.add_example(each.propensity, each.reward, chance(each.arm))
            assert ours[name]["value"] == pytest.approx(theirs.get(), rel=1e-12)


@pytest.mark.slow
def test_nothing_is_scored_on_a_row_that_it_has_learned(saved):
    """Each visitor is new and each reward a coin, so only a peek could earn more than half."""
    rng = np.random.default_rng(0)
    rows = [
        outcome(context={"visitor": f"v{at}"}, arms=[0, 1], arm=arm, propensity=0.5, reward=reward)
        for at, (arm, reward) in enumerate(rng.integers(2, size=(600, 2)).tolist())
    ]
    (learner,) = evaluated(
        saved(rows), "linucb", flags=["--set=alpha=0", "--set=max_inputs=700", "--set=tracked_arms=2"]
    )
    assert (
        learner["snips"]["low"] < 0.5 < learner["snips"]["high"] and learner["dr"]["low"] < 0.5 < learner["dr"]["high"]
    )


@pytest.mark.slow
def test_verdicts_and_warnings(saved):
    always_red = [outcome(propensity=1.0, reward=float(at % 2)) for at in range(1000)]
    red, uniform, blue, typo = evaluated(saved(always_red), "arm:red", "uniform", "arm:blue", "arm:rde")
    assert (red["verdict"], red["warnings"]) == ("about the same as the log", [])
    assert uniform["verdict"] == "not enough data" and "never tried about 67%" in uniform["warnings"][0]
    assert blue["snips"] == {"value": None, "low": 0, "high": 1} and "100%" in blue["warnings"][0]
    assert typo["verdict"] == "not enough data" and "never on offer" in typo["reason"]


@pytest.mark.slow
def test_a_worse_policy_and_false_propensities_are_called_so(saved):
    rows = [msgspec.structs.replace(each, reward=float(each.arm == "red")) for each in colours(300)]
    assert evaluated(saved(rows), "arm:blue")[0]["verdict"] == "worse than the log"
    assert "true propensities" in evaluated(saved(colours(300, propensity=0.1)), "uniform")[0]["warnings"][0]


@pytest.mark.parametrize("rows", [colours(1), colours(20), colours(200, reward=0.0)])
def test_little_data_is_not_enough(saved, rows):
    assert {line["policy"]: line["verdict"] for line in evaluated(saved(rows))} == dict.fromkeys(
        ["auto", "uniform"], "not enough data"
    )


def test_a_log_without_propensities_is_refused(saved):
    with pytest.raises(Invalid, match=r"has no propensities.*banditd import"):
        evaluated(saved(colours(5, propensity=None)))
    with pytest.raises(Invalid, match="line 6: no propensity"):
        evaluated(saved([*colours(5), outcome()]))


@pytest.mark.slow
def test_a_slates_rows_are_one_decision_even_when_they_lie_apart(saved):
    firsts = colours(200)
    seconds = [
        outcome(id=each.id, slot=1, arms=["x", "y"], arm="x", propensity=0.5, reward=each.reward) for each in firsts
    ]
    (single,), (slates, red) = (
        evaluated(saved(firsts), "uniform"),
        evaluated(saved(firsts + seconds), "uniform", "arm:red"),
    )
    assert (slates["rows"], slates["decisions"]) == (400, 200)
    assert slates["observed"] == pytest.approx(single["observed"], abs=0.003)
    assert "given the logged slots before it" in slates["assumptions"][0] and not single["assumptions"]
    assert "not on offer in 200 rows" in red["warnings"][0]


def test_the_text_says_what_it_assumes_and_keeps_names_as_text(tmp_path):
    path = tmp_path / "clicks.csv"
    rows = [f"{'[/b]' if at % 2 else 'b'},{int(at < 3)},0.5,{at % 3 + 1}\n" for at in range(300)]
    path.write_text("item,click,p,place\n" + "".join(rows))
    flags = "--arm item --reward click --propensity p --position place --policy arm:[/b] --policy linucb"
    text = " ".join(command("evaluate", path, *flags.split()).stdout.split())
    for phrase in "Observed 0.01", "arm:[/b]: not enough data", "only 3 earned", "Trained on this log", "marginal":
        assert phrase in text


@pytest.mark.slow
def test_on_covertype_intervals_cover_and_doubly_robust_errs_less():
    measured = evaluation_coverage.measure("covertype-sample", trials=15, rows=1000, exploration=0.4)
    assert np.mean([each.coverage for each in measured.values()]) >= 0.91
    assert max(each.width for each in measured.values()) < 0.4
    errors = {name: sum(each.error for key, each in measured.items() if key[1] == name) for name in ("IPS", "DR")}
    assert errors["DR"] < errors["IPS"]


def test_another_objective_keeps_the_worth_of_silence(saved):
    kinds = [(1.0, {"click": 1.0, "sale": 3.0}), (-1.0, {"opened": 1.0}), (-1.0, {}), (1.0, {"click": 1.0})]
    path = saved([outcome(propensity=0.5, reward=reward, metrics=metrics) for reward, metrics in kinds * 10])
    for objective, mean in ("click=1", 0.0), ("sale=2", 0.75):
        (result,) = evaluated(path, "uniform", flags=["--objective", objective])
        assert result["observed"]["value"] == pytest.approx(mean)
