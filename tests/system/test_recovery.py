"""What survives the death of real server processes, on each store."""

import os
import signal

from support.calls import Bandit
from support.engines import assert_checkpoint_equals_a_clean_run
from support.servers import Server, eventually


def test_kill_9_loses_nothing_that_was_acknowledged(store_flags, store, tmp_path):
    with Server([*store_flags, "--checkpoint-seconds", 0.5], tmp_path) as server:
        bandit = Bandit(server).put(min_exploration=0.5)
        bandit.teach_colours(450)
        eventually(lambda: any(key.endswith("manifest") for key in store.blobs.keys(bandit.name, "")))
        unrewarded, *decisions = [bandit.decide({"favourite": "none"}) for _ in range(21)]
        for decision in decisions:
            bandit.reward(decision, 0)
        server.kill()

        server.start()
        assert bandit.knows_colours()
        assert bandit.reward(decisions[-1], 0) == {"status": "duplicate"}
        assert bandit.reward(unrewarded, 1) == {"status": "accepted"}
        bandit.wait_for(rewards=471, learned=471)
        assert server.stop() == 0
    assert_checkpoint_equals_a_clean_run(store, bandit.name)


def test_a_click_acknowledged_in_time_stays_a_click_however_late_the_learner(store_flags, tmp_path):
    with Server([*store_flags, "--role", "decider"], tmp_path) as decider:
        bandit = Bandit(decider).put(feedback={"on_silence": 0, "window_seconds": 1})
        silent = bandit.decide()
        bandit.reward(bandit.decide(), 1)
        late = bandit.decide(decision_id="probe")
        eventually(lambda: bandit.decide(decision_id="probe") and bandit.stats()["decisions"] == 4)
        assert bandit.try_reward(silent, 1).status_code == 410
        assert late["model_version"] == 0
        with Server([*store_flags, "--role", "learner"], tmp_path):
            assert bandit.wait_for(learned=4)["mean_reward"] == 1 / 4


def test_a_dead_learner_is_replaced(store_flags, tmp_path):
    with Server(store_flags, tmp_path) as server:
        bandit = Bandit(server).put()
        bandit.teach_colours(10)
        os.kill(server.learner_pid, signal.SIGKILL)
        bandit.teach_colours(10)
        assert bandit.stats()["learned"] == 20
