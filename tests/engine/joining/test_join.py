"""Feedback rules, and a bandit as a function of its log."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from banditd.engine.bandit import Engine
from banditd.engine.joining.join import Join, Settled
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.errors import NewerFormat, Unavailable
from banditd.records.state import pack, unpack
from support.problems import restored, saved

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
POLICY = {"name": "neuralbandit2", "hidden_sizes": [2], "learning_rates": [0.1, 1.0]}
RULES = [
    {},
    {"on_silence": 0},
    {"aggregate": "sum"},
    {"aggregate": "max", "on_silence": 0.25},
    {"reward_activates": False},
]


class Log:
    """Entries as a store would write them, with windows of one second."""

    def __init__(self, feedback, **fields):
        self.written, self.now, self.fields = [], 1000, fields
        self.first_config = self.configure(feedback)

    def append(self, kind, link=0, body=b""):
        self.written.append(events.Entry(len(self.written) + 1, self.now, kind, link, body))
        return len(self.written)

    def configure(self, feedback, generation=1):
        feedback = {"window_seconds": 1, **feedback}
        fields = {"policy": POLICY, "reward_activates": feedback.pop("reward_activates", True), "feedback": feedback}
        fields |= self.fields
        config = BanditConfig.from_fields(fields)
        self.rule = config.rule
        self.append(events.CONFIGURED, generation, config.model_dump_json().encode())
        return config

    def decide(self, slots=1, deferred=False):
        serial = len(self.written)
        filled = [events.Slot((serial + slot) % 3, 0.5, [serial // 2 % 2, 0.5]) for slot in range(slots)]
        decision = events.Decision(
            str(serial), {"x": serial % 7}, ["a", 7, "c"], [1 / 3] * 3, filled, 0, rule=self.rule, deferred=deferred
        )
        return self.append(events.DECISION, self.now + 1000, events.encode_event(decision))

    def reward(self, decision, value, slot=0):
        self.append(events.REWARD, decision, events.encode_event(events.Reward(value, slot=slot)))

    def activate(self, decision, slots=None):
        self.append(events.ACTIVATION, decision, events.encode_event(events.Activation(slots)))

    def void(self, decision):
        self.append(events.VOID, decision)

    def tick(self, after=0):
        self.now += after
        self.append(events.TICK)

    def entries(self, positions):
        return (self.written[position - 1] for position in positions)

    def bandit(self, entries=None):
        bandit = Engine(1, self.first_config, self)
        bandit.apply(self.written if entries is None else entries)
        return bandit


@st.composite
def logs(draw):
    log = Log(draw(st.sampled_from(RULES)))
    decisions = [log.decide()]
    for step in draw(st.lists(st.sampled_from("ddsrrrwtcbav"), min_size=5, max_size=30)):
        if step == "d":
            decisions.append(log.decide())
        elif step == "r":
            log.reward(draw(st.sampled_from(decisions[-5:])), draw(st.floats(-2, 2)), draw(st.integers(0, 2)))
        elif step == "s":
            decisions.append(log.decide(draw(st.integers(1, 3)), draw(st.booleans())))
        elif step == "a":
            log.activate(draw(st.sampled_from(decisions[-5:])), draw(st.sampled_from([None, [], [0], [1, 2]])))
        elif step == "v":
            log.void(draw(st.sampled_from(decisions[-5:])))
        elif step == "w":
            log.now += draw(st.sampled_from([1, 400, 1000]))
        elif step == "t":
            log.tick()
        elif step == "c":
            log.configure(draw(st.sampled_from(RULES)))
        elif len(decisions) < 300:  # A burst that fills a training batch between ticks.
            for _ in range(300):
                decisions.append(log.decide())
                log.reward(decisions[-1], 1.0)
    return log


@pytest.mark.parametrize(
    ("feedback", "rewards", "learned_at_once", "outcome"),
    [
        ({}, [0.5, 1], 1, 0.5),
        ({}, [], 0, None),
        ({}, [7], 1, 1),
        ({"on_silence": 0}, [0.5, 1], 0, 0.5),
        ({"on_silence": 0}, [], 0, 0),
        ({"on_silence": 0.25}, [], 0, 0.25),
        ({"aggregate": "sum"}, [3, -2.25], 0, 0.75),
        ({"aggregate": "sum"}, [1.7e308] * 3, 0, 1),
        ({"aggregate": "sum"}, [], 0, None),
        ({"aggregate": "sum", "on_silence": 0.25}, [0.5], 0, 0.5),
        ({"aggregate": "max"}, [0.25, 0.75, 0.5], 0, 0.75),
    ],
)
def test_feedback_rules(feedback, rewards, learned_at_once, outcome):
    log = Log(feedback)
    decision = log.decide()
    for reward in rewards:
        log.reward(decision, reward)
    log.tick(after=1000)
    assert log.bandit().learned == learned_at_once
    log.tick(after=1)
    bandit = log.bandit()
    assert (bandit.learned, bandit.expired) == ((0, 1) if outcome is None else (1, 0))
    assert (bandit.reward_sum, len(bandit.join)) == (outcome or 0, 0)


@pytest.mark.parametrize(("delay", "outcome"), [(1000, 1), (1001, 0)])
def test_a_reward_counts_up_to_the_deadline_itself(delay, outcome):
    log = Log({"on_silence": 0})
    decision = log.decide()
    log.now += delay
    log.reward(decision, 1)
    log.tick(after=5000)
    assert (log.bandit().learned, log.bandit().reward_sum) == (1, outcome)


def test_a_decision_keeps_the_rule_that_it_was_made_under():
    log = Log({"on_silence": 0.5})
    log.decide()
    log.configure({})
    log.decide()
    log.tick(after=2000)
    bandit = log.bandit()
    assert (bandit.learned, bandit.expired, bandit.reward_sum) == (1, 1, 0.5)


@pytest.mark.parametrize(
    ("feedback", "steps", "learned", "reward_sum"),
    [
        ({}, [], 0, 0),
        ({}, [("activate",)], 3, 0),
        ({}, [("activate", [0]), ("activate", [1])], 2, 0),
        ({}, [("reward", 1, 2)], 3, 1),
        ({}, [("reward", 1, 2), ("activate", [0])], 2, 1),
        ({}, [("activate", [0]), ("reward", 1, 2)], 2, 1),
        ({}, [("activate",), ("void",)], 0, 0),
        ({}, [("reward", 1, 2), ("void",)], 1, 1),
        ({"reward_activates": False}, [("reward", 1, 2)], 0, 0),
        ({"reward_activates": False}, [("reward", 1, 2), ("activate",)], 3, 1),
        ({"reward_activates": False, "on_silence": "ignore"}, [("reward", 1, 2), ("activate",)], 1, 1),
    ],
)
def test_a_deferred_slate_teaches_only_what_was_seen(feedback, steps, learned, reward_sum):
    log = Log({"on_silence": 0} | feedback)
    decision = log.decide(slots=3, deferred=True)
    for step, *arguments in steps:
        getattr(log, step)(decision, *arguments)
    log.tick(after=2000)
    bandit = log.bandit()
    assert (bandit.learned, bandit.reward_sum, bandit.model.version) == (learned, reward_sum, min(learned, 1))


def test_a_bandit_stops_at_the_next_generation():
    log = Log({})
    decision = log.decide()
    log.configure({}, generation=3)
    log.reward(decision, 1)
    log.tick()
    assert (log.bandit().position, log.bandit().learned) == (2, 0)


def test_the_log_is_needed_from_the_oldest_unlearned_decision():
    log = Log({})
    first, second = log.decide(), log.decide()
    log.reward(first, 1)
    assert log.bandit().oldest_needed == first
    log.tick()
    assert log.bandit().oldest_needed == second
    log.tick(after=2000)
    assert log.bandit().oldest_needed == len(log.written) + 1


def test_unreadable_entries_are_passed_over_and_unknown_kinds_are_not():
    log = Log({})
    log.reward(log.append(events.DECISION, log.now + 1000, b"{"), 1)
    sound = log.decide()
    log.append(events.REWARD, sound, b"{")
    log.reward(sound, 1)
    log.tick()
    assert (log.bandit().learned, log.bandit().skipped) == (1, 1)
    log.append("decision.3")
    with pytest.raises(NewerFormat, match=r"decision\.3"):
        log.bandit()


def test_any_arm_features_survive_a_checkpoint():
    log = Log({}, arms=[{"id": "a", "features": {"$array": "name"}}])
    checkpoint = unpack(pack(log.bandit().checkpoint()), "The checkpoint")
    assert Engine.from_checkpoint(checkpoint, log).config == log.first_config


@pytest.mark.slow
@seeded
@given(logs(), st.data())
def test_the_state_is_the_same_however_the_log_is_read_and_checkpointed(log, data):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(log.written)), min_size=1, max_size=4)))
    chunked, recovered = log.bandit([]), log.bandit([])
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        chunked.apply(log.written[start:end])
        recovered = Engine.from_checkpoint(unpack(pack(recovered.checkpoint()), "The checkpoint"), log)
        recovered.apply(log.written[start:end])
    assert pack(chunked.checkpoint()) == pack(recovered.checkpoint()) == pack(log.bandit().checkpoint())


@pytest.mark.slow
@seeded
@given(logs())
def test_a_failed_fetch_loses_and_repeats_nothing(log):
    log.tick(after=2000)
    calls = []

    def flaky(positions):
        calls.append(positions)
        if len(calls) % 2:
            raise Unavailable("The store is away.")
        return log.entries(positions)

    bandit = Engine(1, log.first_config, SimpleNamespace(entries=flaky))
    while bandit.position < len(log.written):
        try:
            bandit.apply(log.written[bandit.position :])
        except Unavailable:
            continue
    assert saved(bandit) == saved(log.bandit())


@pytest.mark.slow
@seeded
@given(logs())
def test_every_slot_ends_learned_expired_or_unseen_once(log):
    log.tick(after=2000)
    bandit = log.bandit()
    decisions = [events.decode_decision(entry.body) for entry in log.written if entry.kind == events.DECISION]
    slots = sum(len(decision.slots) for decision in decisions)
    assert bandit.learned + bandit.expired + bandit.unseen == slots == len(decisions) + bandit.join.further_slots
    assert len(bandit.join) == bandit.skipped == 0


def test_windows_close_by_deadline_not_by_position():
    join = Join()
    join.open(1, 900, events.Rule(on_silence=0.5))
    for position in range(2, 5000):
        join.open(position, 950, events.Rule())
        assert join.reward(position, 0, 1.0) == [Settled(position, 0, 1.0)]
    join.open(5000, 100, events.Rule())
    for each in (restored(Join(), saved(join)), join):
        assert (each.oldest, each.next_deadline) == (1, 100)
        closed = [each.close_next(1000) for _ in range(3)]
        assert closed == [Settled(5000, 0, None), Settled(1, 0, 0.5, is_filled_in=True), None]


def test_a_failed_fetch_does_not_split_a_batch_of_imported_rows_and_rewards():
    log = Log({})
    for _ in range(250):
        log.append(events.IMPORTED, body=events.encode_event(events.Imported(None, ["a"], 0, None, None, 1.0)))
    for _ in range(10):
        log.reward(log.decide(), 1.0)
    log.append(events.TICK)
    failures = [Unavailable("The store is down.")]

    def entries(positions):
        if failures and log.written[positions[0] - 1].kind == events.DECISION:
            raise failures.pop()
        return log.entries(positions)

    clean = Engine(1, log.first_config, log)
    clean.apply(log.written)
    interrupted = Engine(1, log.first_config, SimpleNamespace(entries=entries))
    with pytest.raises(Unavailable):
        interrupted.apply(log.written)
    interrupted.apply(log.written[interrupted.position :])
    assert pack(interrupted.checkpoint()) == pack(clean.checkpoint())
