"""Half of an emoji, as JavaScript's `slice` leaves it, reads as U+FFFD."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from banditd.records.requests import DecideRequest
from support.calls import ok

CUT, CLEAN = "pizza \ud83c", "pizza \ufffd"


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(["\ud83c", "\udf55", "\\", "ud83c", "udf55", '"', "é"])).map("".join))
def test_only_lone_halves_are_replaced(text):
    clean = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert DecideRequest.from_json(json.dumps({"context": {text: text}}).encode()).context == {clean: clean}


@pytest.mark.parametrize("in_batch", [False, True])
def test_a_cut_text_gets_the_clean_texts_result(bandit, in_batch):
    def post(path, fields):
        if not in_batch:
            return ok(bandit.server.http.post(path, content=json.dumps(fields)))
        return ok(bandit.server.http.post(f"{path}/batch", content=json.dumps({"requests": [fields]})))["results"][0]

    def request(text):
        arms = [{"id": text, "features": {"title": text}}]
        return {"bandit": bandit.name, "decision_id": text, "context": {"query": text}, "arms": arms}

    first = post("/decide", request(CUT))
    assert first["arm"] == CLEAN and post("/decide", request(CLEAN)) == first
    assert post("/reward", {"bandit": bandit.name, "decision_id": CUT, "reward": 1}) == {"status": "accepted"}
    bandit.wait_for(decisions=1, learned=1)


def test_nan_beside_a_cut_text_still_fails_alone(bandit):
    requests = [{"bandit": bandit.name, "context": {"a": value}} for value in (CUT, float("nan"))]
    cut, nan = ok(bandit.server.http.post("/decide/batch", content=json.dumps({"requests": requests})))["results"]
    assert cut["logged"] and "NaN" in nan["error"]["message"]
