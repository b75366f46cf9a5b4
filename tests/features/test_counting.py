import json
import random

import pytest

from banditd.engine.deciding.descriptions import RequestReader
from banditd.features.counting import has_more_features
from banditd.features.flatten import flatten
from banditd.records.errors import Invalid
from banditd.records.limits import Limits


def drawn(dice, depth=0):
    kind = dice.randrange(3) if depth else 1
    if kind == 0 or depth > 3:
        return dice.choice([1, 0.5, True, None, "a", 'a","b', "\\", '\\"', ":", "null", "[]"])
    parts = [drawn(dice, depth + 1) for _ in range(dice.randrange(6))]
    return {f'{at}:,"': part for at, part in enumerate(parts)} if kind == 1 else parts


def test_a_context_within_the_limit_is_never_taken_to_be_over_it():
    dice = random.Random(0)
    for context in (drawn(dice) for _ in range(2000)):
        text, count = json.dumps(context, indent=dice.choice([None, 1])).encode(), len(flatten(context).keys)
        assert not has_more_features(text, count)
        assert not has_more_features(text[: dice.randrange(len(text))], count + 1)


@pytest.mark.parametrize("context", [{f"f{at}": "x" for at in range(50_000)}, [0.5] * 50_000], ids=["object", "list"])
def test_an_oversized_context_is_refused_before_it_is_parsed(context):
    with pytest.raises(Invalid, match="more than 4096 features; max_features"):
        RequestReader(Limits())(json.dumps({"context": context}).encode())
