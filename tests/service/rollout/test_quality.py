"""A few runs of `python -m loadtest.quality.guardrails`."""

import pytest

from loadtest.quality.guardrails import harmful, harmful_later, harmless


@pytest.mark.slow
def test_a_rise_from_one_to_five_percent_is_stopped_within_5000_units():
    runs = [harmful(seed) for seed in range(40)]
    assert all(run.config.stopped for run in runs)
    assert sum(run.units <= 5000 for run in runs) >= 38


@pytest.mark.slow
def test_a_harmless_policy_ramps_to_its_last_step():
    for seed in range(3):
        config = harmless(seed).config
        assert [(event.kind, event.rollout) for event in config.rollout_events] == [
            ("step", 0.25),
            ("step", 0.5),
            ("step", 0.9),
        ]
        assert all(event.evidence["unsubscribe"].high <= 0.005 for event in config.rollout_events[1:])


@pytest.mark.slow
def test_a_long_harmless_past_does_not_hide_new_harm():
    # The lift over the whole past would need over 28,000 harmful units just to reach the limit.
    run = harmful_later(0, calm=200_000)
    assert run.config.stopped and 0 < run.units < 20_000
