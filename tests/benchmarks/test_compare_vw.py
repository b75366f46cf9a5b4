from types import SimpleNamespace

import numpy as np
import pytest

from banditd.offline.streams.base import Rounds
from banditd.offline.streams.catalog import Catalog
from banditd.records.fields import DescribedArm
from loadtest.quality import compare_vw, vw_player

vowpalwabbit = pytest.importorskip("vowpalwabbit", reason="needs the vw extra: pip install -e '.[vw]'")

FLAGS = "--squarecb --gamma_scale 100 -q UA"


def play(rounds, reward_range=(0, 1), flags=FLAGS):
    return vw_player.VwPlayer(flags, rounds, reward_range, 0).play(rounds).chosen


def test_numbers_are_standardised_and_binned_and_long_vectors_scaled():
    text = vw_player.FeatureText([{"age": 10}, {"age": 30, "image": [200] * 100}])
    assert text({"age": 40, "city": "Oslo", "image": [0] * 99 + [50]}) == "f0:2 f0b15 f1 f2:0.25"


@pytest.mark.parametrize("described", [False, True])
def test_it_learns_from_awkward_text_and_any_reward_range(described):
    words = ["a b|c:1\n", "a_b_c_1_", "é |"]
    labels = np.random.default_rng(0).integers(3, size=400)
    arms = [
        [DescribedArm(id=f"{at} |{word}", features={word: word}) for word in words] if described else words
        for at in range(400)
    ]
    rewards = np.where(labels[:, None] == np.arange(3), 5.0, -35.0)
    rounds = Rounds([{"x |:": words[label]} for label in labels], arms, rewards, rewards)
    assert (play(rounds, (-35, 5)) == labels)[200:].mean() > 0.95


@pytest.mark.slow
def test_labelling_parsed_examples_teaches_what_labelled_text_does():
    class Reparsing(vowpalwabbit.Workspace):
        def parse(self, text):
            self.lines = text.split("\n")
            return [SimpleNamespace(set_label_string=self.labeller(at)) for at in range(len(self.lines))]

        def labeller(self, at):
            return lambda label: self.lines.__setitem__(at, f"{label} {self.lines[at]}")

        def predict(self, _):
            return plain.predict(self.lines)

        def learn(self, _):
            plain.learn(self.lines)

        def finish_example(self, _):
            self.lines = []

    rounds, flags = Catalog().open(0).take(400), f"{FLAGS} --cubic UUA"
    player = vw_player.VwPlayer(flags, rounds, (0, 1), 0)
    plain, player.workspace = player.workspace, Reparsing("--quiet")
    assert player.play(rounds).chosen.tolist() == play(rounds, flags=flags).tolist()


@pytest.mark.slow
def test_every_setting_plays():
    rounds = Catalog().open(0).take(10)
    for flags in {flags for case in compare_vw.CASES.values() for flags in case.grid}:
        assert len(set(play(rounds, flags=flags))) > 1


def test_only_the_finalists_play_the_longer_screen():
    regrets = {10: {"a": 4, "b": 1, "c": 2, "d": 3}, 20: {"b": 9, "c": 8, "d": 7}}
    case = compare_vw.Case("case", "catalog", 30, (), (10, 20), tuple("abcd"))
    assert compare_vw.best_flags(case, lambda t: SimpleNamespace(regret=regrets[t.rounds][t.contender])) == "d"


@pytest.mark.slow
def test_the_command_tabulates_both_players_and_resumes(tmp_path, monkeypatch, capsys):
    measures = tuple(compare_vw.MEASURES)
    case = compare_vw.Case("small", "covertype-sample", 600, measures, (300,), ("--epsilon 1", FLAGS), periods=2)
    monkeypatch.setattr(compare_vw, "CASES", {"small": case})
    arguments = ["--out", str(tmp_path), "--runs", "1", "--vw-runs", "2"]
    compare_vw.main(arguments)
    first = capsys.readouterr()
    auto, vw = first.out.splitlines()[2:]
    assert "`auto`" in auto and "| 1 |" in auto and "±" not in auto
    assert FLAGS in vw and "| 2 |" in vw and "±" in vw
    assert len(first.err.splitlines()) == len(list(tmp_path.glob("*.json"))) == 5
    compare_vw.main([*arguments, "--only", "vw"])
    assert capsys.readouterr() == (first.out, "")
    assert (tmp_path / "results.md").read_text("utf-8") == first.out


@pytest.mark.parametrize(("arguments", "message"), [(["iris"], "Unknown case"), (["--runs", "0"], "at least 1")])
def test_bad_arguments_are_refused(tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit):
        compare_vw.main([*arguments, "--out", str(tmp_path)])
    assert message in capsys.readouterr().err
