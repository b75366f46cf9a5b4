import json
from collections import Counter

import numpy as np
import pytest

from banditd.offline.streams import covertype, datasets
from banditd.offline.streams.labelled import LabelledStream, named_columns
from banditd.records.errors import Invalid


class Noisy(LabelledStream):
    def payoffs(self, labels, rng):
        expected, _ = super().payoffs(labels, rng)
        return expected, expected + rng.normal(size=expected.shape)


def numbered(rows, kind=LabelledStream, **options):
    return kind(named_columns({"row": np.arange(rows)}), np.arange(rows) % 3, ["a", "b", "c"], **options)


def rows_of(rounds):
    return [context["row"] for context in rounds.contexts]


def test_a_stream_is_shuffled_by_its_seed_and_loops():
    rows = rows_of(numbered(1500).open(0).take(3000))
    assert sorted(rows[:1500]) == list(range(1500)) != rows[:1500]
    assert rows[1500:] == rows[:1500]
    assert rows_of(numbered(1500).open(1).take(3000)) != rows
    assert rows_of(numbered(3, shuffle=False).open(0).take(5)) == [0, 1, 2, 0, 1]


@pytest.mark.parametrize("size", [1, 7, 1024, 1792])
def test_draws_do_not_depend_on_batch_sizes(size):
    stream, total = numbered(1500, Noisy), 7 * 1024
    whole, reader = stream.open(3, 1000).take(total), stream.open(3, 1000)
    parts = [reader.take(size) for _ in range(total // size)]
    assert [row for part in parts for row in rows_of(part)] == rows_of(whole)
    assert np.array_equal(np.concatenate([part.rewards for part in parts]), whole.rewards)


def test_each_drift_moves_every_class_to_the_next_arm():
    rounds = numbered(50).open(0, drift_every=10).take(45)
    right = [(row + at // 10) % 3 for at, row in enumerate(rows_of(rounds))]
    assert rounds.rewards.argmax(1).tolist() == rounds.expected.argmax(1).tolist() == right


def test_a_stream_without_fixed_classes_refuses_drift():
    stream = numbered(5)
    stream.can_drift = False
    with pytest.raises(Invalid, match="--drift-every"):
        stream.open(0, drift_every=10)


def test_the_sample_has_plain_json_contexts_and_the_full_sets_class_shares():
    stream = covertype.covertype_sample()
    rounds = stream.open(0).take(stream.length)
    assert stream.length == 30_000
    assert [type(value) for value in rounds.contexts[0].values()] == [int] * 10 + [str] * 2
    assert json.loads(json.dumps(rounds.contexts)) == rounds.contexts
    shares = np.array([211840, 283301, 35754, 2747, 9493, 17367, 20510]) / 581_012
    assert rounds.rewards.mean(0) == pytest.approx(shares, abs=0.01)


def test_bins_are_about_equally_full():
    contexts = covertype.from_table(covertype.sample_table(), binned=True).open(0).take(30_000).contexts
    for name in covertype.NUMBERS:
        counts = Counter(context[name] for context in contexts)
        assert [count / 30_000 for count in counts.values()] == pytest.approx([0.2] * 5, abs=0.05)


@pytest.mark.slow
@pytest.mark.skipif(not datasets.find(covertype.FILE), reason="covtype.data.gz is not in BANDITD_DATASETS")
def test_the_binary_stream_has_the_papers_94_features():
    stream = covertype.covertype_binary()
    reader = stream.open(0)
    features = {item for _ in range(582) for context in reader.take(1000).contexts for item in context.items()}
    assert (stream.length, len(features)) == (581_012, 94)
