"""The monitor stays small, and its state round-trips."""

import msgspec
import numpy as np
import pytest

from banditd.engine.joining.columns import Columns
from banditd.engine.joining.joined import Joined
from banditd.engine.monitor.monitor import Monitor
from banditd.engine.monitor.reward_watch import FallDetector
from banditd.engine.monitor.timeline import Timeline
from banditd.records import events
from banditd.records.config import BanditConfig, Feedback
from banditd.records.state import pack, unpack


def feed(monitor, turns):
    """Ever new arms, feature names and values, ten minutes apart."""
    for turn in turns:
        context, time = {"id": f"u{turn}", f"name-{turn}": "x", "price": f"{turn}.5"}, 600_000 * turn
        decision = events.Decision("id", context, [f"arm-{turn}", "b"], [0.5, 0.5], [events.Slot(0, 0.5)], 0)
        monitor.decided(events.Entry(turn, time, events.DECISION, 0, events.encode_event(decision)))
        monitor.joined(Columns.of([Joined(time, decision, 0, turn % 3)]), [0, 1], time)


@pytest.mark.slow
def test_it_stays_small_and_goes_on_from_a_checkpoint_as_if_never_stopped():
    monitor, restored = Monitor(), Monitor()
    feed(monitor, range(3000))
    restored.restore(unpack(pack(monitor.state(full=True)), "The state"))
    for each in (monitor, restored):
        feed(each, range(3000, 10_000))
    saved = pack(monitor.state(full=True))
    assert saved == pack(restored.state(full=True))
    assert len(saved) < 200_000 and len(msgspec.json.encode(monitor.summary(0))) < 5000


def test_a_change_that_the_policy_notices_is_no_news_until_a_new_worth_of_silence_has_settled():
    monitor = Monitor()
    monitor.reconfigured(BanditConfig(), BanditConfig(feedback=Feedback(on_silence=0)))
    decision = events.Decision("id", {}, ["a"], [1.0], [events.Slot(0, 1.0)], 0)
    silent = Columns.of([Joined(0, decision, 0, 0)] * 20_000)._replace(silence=np.zeros(20_000))
    for now, changed_at in (1, 0), (2, 2):
        monitor.joined(silent, [0, 1], now)
        monitor.world_changed(now)
        assert monitor.summary(0).changed_at == changed_at


def test_the_timeline_loses_no_outcome_as_its_buckets_widen():
    timeline = Timeline()
    for seconds in np.random.default_rng(0).permutation(5000).reshape(-1, 50):
        timeline.add(1000 * seconds, seconds % 2.0, by_baseline=seconds % 2 == 0)
    points = timeline.points()
    assert 30 <= len(points) <= 60 and sum(point.outcomes for point in points) == 5000
    assert {(point.policy, point.baseline, point.deviation) for point in points} == {(1.0, 0.0, 0.5)}


@pytest.mark.parametrize(("rate", "horizon"), [(0.7, 64), (0.2, 1024), (0.02, 16_384)])
def test_a_fall_by_half_is_noticed_and_steady_rewards_are_not(rate, horizon):
    rng, detector = np.random.default_rng(0), FallDetector(horizon)

    def falls(rate, batches):
        return any(detector.fell((rng.random(horizon // 8) < rate).astype(float)) for _ in range(batches))

    assert not falls(rate, 400)
    assert falls(rate / 2, 40)
