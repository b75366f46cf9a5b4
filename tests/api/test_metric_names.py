"""A metric takes one of a bandit's sixteen names only once a value of it is accepted."""

import pytest

REFUSED = {
    "unknown_decision": {"decision_id": "never-made"},
    "decision_voided": {"decision_id": "voided"},
    "slot_required": {"decision_id": "slate"},
    "unmatched": {"unit": "nobody"},
}


def answer_to(bandit, **fields):
    answer = bandit.try_report(**fields).json()
    return answer.get("status") or answer["error"]["code"]


@pytest.mark.parametrize(("reason", "address"), REFUSED.items(), ids=REFUSED)
def test_refused_rewards_use_up_no_names(bandit, reason, address):
    bandit.send("void", bandit.decide(decision_id="voided"))
    bandit.decide(decision_id="slate", slots=2)
    # The objective's metric needs a slot. The other alone would be taken for the whole slate.
    assert {answer_to(bandit, metrics={"reward": 1, f"revenu{at}": 1}, **address) for at in range(16)} == {reason}
    assert bandit.send("reward", bandit.decide(), metrics={"revenue": 59}) == "accepted"
    assert bandit.view()["metrics"] == ["revenue"]


def test_a_seventeenth_name_refuses_only_a_reward_that_would_count(bandit):
    made = bandit.decide()
    assert bandit.send("reward", made, metrics={f"m{at}": 1 for at in range(16)}) == "accepted"
    assert bandit.send("reward", made, metrics={"another": 1}) == "too_many_metrics"
    assert answer_to(bandit, unit="nobody", metrics={"another": 1}) == "unmatched"
