"""What `auto` promises beyond the contract that every policy keeps."""

from collections import deque

import numpy as np
import pytest
import torch

from banditd import Bandit
from banditd.engine.deciding.offer import make_offer
from banditd.engine.deciding.stages import choose
from banditd.engine.model.model import Model
from banditd.engine.model.outcome import Outcome
from banditd.features.flatten import flatten
from banditd.policies.auto import logistic_kernels
from banditd.policies.auto.blend import Blend
from banditd.policies.auto.change import ChangeDetector
from banditd.policies.auto.exploration import inverse_gap
from banditd.policies.auto.network import Network
from banditd.policies.auto.recipe import Recipe
from banditd.policies.auto.replay import Replay
from banditd.records.config import BanditConfig
from banditd.records.fields import DescribedArm
from banditd.records.state import pack

BATCH = 50


class Shop:
    """Plays `auto` in batches. Outcomes reach it `delay` batches late, as when they wait for a window."""

    def __init__(self, seed=0, delay=0, policy=None, **config):
        self.model = Model(BanditConfig.from_fields({"policy": {"name": "auto", **(policy or {})}, **config}), seed)
        self.rng, self.delay, self.waiting = np.random.default_rng(seed), delay, deque()

    def play(self, rounds, arms, pay, visitor=lambda rng: {"x": rng.normal(), "kind": str(rng.integers(4))}):
        """The ids that were served, with their contexts."""
        served = []
        for _ in range(rounds // BATCH):
            offer = make_offer(arms() if callable(arms) else arms)
            contexts = [visitor(self.rng) for _ in range(BATCH)]
            flat, outcomes = list(map(flatten, contexts)), []
            choices = choose(self.model, flat, [offer] * BATCH, 0.002, self.rng)
            for context, features, (at, chances, _, trace) in zip(contexts, flat, choices, strict=True):
                reward = float(pay(offer.ids[at], context))
                outcomes.append(Outcome(features, offer.ids, at, offer.features[at], chances[at], trace, reward))
                served.append((offer.ids[at], context))
            self.waiting.append(outcomes)
            if len(self.waiting) > self.delay:
                self.model.learn(self.waiting.popleft())
        return served

    def clicks(self, rates):
        return lambda arm, _: self.rng.random() < rates[arm]


def share(served, right):
    return np.mean([arm == (right(context) if callable(right) else right) for arm, context in served])


@pytest.mark.parametrize("member", Recipe().members, ids=lambda member: member.name)
def test_gradients_agree_with_autograd(member):
    rng = np.random.default_rng(0)
    network = Network(member, rng)
    network.fit_inputs(5, 3, 4)
    network.reset_arm(2)
    for array in network.weights.values():
        array += rng.normal(0, 0.1, array.shape).astype(np.float32)
    inputs, features = rng.standard_normal((9, 5), np.float32), rng.standard_normal((9, 1, 3), np.float32)
    arms, target = np.arange(9, dtype=np.int32)[:, None] % 3, rng.random(9, np.float32)
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in network.weights.items()}
    top = torch.tensor(inputs)
    for layer in range(len(member.hidden)):
        top = (top @ weights[f"layer{layer}"] + weights[f"bias{layer}"]).relu()
    own = weights["arms"][arms[:, 0]] * torch.tensor(arms != 0) + torch.tensor(features[:, 0]) @ weights["described"]
    log_odds = weights["arms"][0, 0] + own[:, 0] + (own[:, 1:] * top).sum(1)
    slots = np.arange(9) % 4
    log_odds = log_odds + torch.cat([torch.zeros(1), weights["positions"][0]])[slots]
    torch.nn.functional.binary_cross_entropy_with_logits(log_odds, torch.tensor(target)).backward()
    gradients = network.gradients(inputs, arms, features, target, slots, np.full(9, 1 / 9, np.float32))
    for name, tensor in weights.items():
        np.testing.assert_allclose(gradients[name], tensor.grad, atol=1e-5)


def test_a_bonus_narrows_a_gap_but_never_reverses_it():
    predicted, bonus = np.tile([0.5, 0.3], (4, 1)), np.array([[0, 0], [0.1, 0.2], [0, 9], [9, 0]])
    chances = inverse_gap(predicted, np.full((4, 2), 10.0), bonus)
    assert chances[:, 1] == pytest.approx([1 / 6, 1 / 4, 1 / 2, 1 / 6])
    assert chances.sum(axis=1) == pytest.approx(1)


def test_the_lead_changes_hands():
    blend, rng = Blend(Recipe(), 2), np.random.default_rng(0)
    for errors, leader in [([0.0, 0.3], 0), ([0.3, 0.0], 1)]:
        for _ in range(60):
            blend.observe(rng.normal(0, 0.2, 50) + rng.normal(0, 1, (2, 50)) * np.array(errors)[:, None], age=2000)
        assert blend.weights[leader] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after", "within"), [(0.9, 0.2, 200), (0.05, 0.01, 15_000)])
def test_a_change_is_noticed_and_a_steady_world_raises_no_alarm(before, after, within):
    detector, rng = ChangeDetector(Recipe()), np.random.default_rng(0)

    def alarms(rate, rounds):
        return [detector.observe(np.full(50, before), 1.0 * (rng.random(50) < rate)) for _ in range(rounds // 50)]

    assert not any(alarms(before, 300_000))
    assert any(alarms(after, within))


@pytest.mark.slow
def test_it_relearns_after_the_world_changes():
    shop, arms = Shop(), ["0", "1", "2", "3"]
    for shift in (0, 1):

        def right(context, shift=shift):
            return str((int(context["kind"]) + shift) % 4)

        served = shop.play(1500, arms, lambda arm, context, right=right: arm == right(context))
        assert share(served[-500:], right) > 0.97


@pytest.mark.slow
def test_it_notices_when_rewards_stop_matching_its_predictions():
    shop, arms = Shop(), ["0", "1", "2", "3"]
    shop.play(1500, arms, lambda arm, context: arm == context["kind"])
    assert shop.model.policy.changes == 0
    shop.play(300, arms, lambda arm, context: shop.rng.random() < 0.1)
    assert shop.model.policy.changes == 1


@pytest.mark.slow
def test_rewards_that_stop_for_a_while_are_not_learned():
    shop, arms = Shop(), ["0", "1", "2", "3"]
    shop.play(1500, arms, lambda arm, context: arm == context["kind"])
    shop.play(1000, arms, lambda arm, context: 0)
    served = shop.play(500, arms, lambda arm, context: arm == context["kind"])
    assert share(served, lambda context: context["kind"]) > 0.95
    assert shop.model.policy.changes == 0


@pytest.mark.slow
def test_it_finds_the_one_arm_that_still_pays_when_the_best_stops():
    shop, arms = Shop(), list("abcdefgh")
    shop.play(3000, arms, lambda arm, _: arm == "a")
    served = shop.play(2000, arms, lambda arm, _: arm == "h" and shop.rng.random() < 0.3)
    assert share(served[-500:], "h") > 0.8


@pytest.mark.parametrize(("rate", "low", "high"), [(0.02, 0, 0.1), (0.12, 0.7, 1)])
@pytest.mark.slow
def test_with_late_clicks_a_new_arm_takes_the_traffic_only_if_it_is_better(rate, low, high):
    shop = Shop(delay=20)
    pay = shop.clicks({"a": 0.05, "b": 0.02, "new": rate})
    shop.play(8000, ["a", "b"], pay)
    served = shop.play(10_000, ["a", "b", "new"], pay)
    assert share(served[:1000], "new") < 1 / 3
    assert low <= share(served[-4000:], "new") <= high


@pytest.mark.parametrize("reward_range", [[0, 5000], [-1e9, 1e9]])
@pytest.mark.slow
def test_rewards_may_be_prices(reward_range):
    shop = Shop(reward_range=reward_range)

    def right(context):
        return "luxury" if context["x"] > 0 else "bargain"

    def spend(arm, context):
        # The bargain sells more often to everyone; the luxury earns more from those who can afford it.
        chance, price = (0.4, 20) if arm == "bargain" else (0.15 if context["x"] > 0 else 0.005, 300)
        return (shop.rng.random() < chance) * price * shop.rng.lognormal(0, 0.7)

    assert share(shop.play(8000, ["bargain", "luxury"], spend)[-2000:], right) > 0.8


@pytest.mark.slow
def test_arms_that_live_for_one_batch_are_ranked_by_their_features_in_bounded_memory():
    shop, kinds = Shop(policy={"tracked_arms": 32, "memory_size": 500, "max_terms": 512}), {}

    def fresh_arms():
        arms = [DescribedArm(id=f"ad-{len(kinds) + at}", features={"suits": str(at)}) for at in range(4)]
        kinds.update({arm.id: arm.features["suits"] for arm in arms})
        return arms

    def suits(arm, context):
        return kinds[arm] == context["kind"]

    assert np.mean([suits(*served) for served in shop.play(2500, fresh_arms, suits)[-500:]]) > 0.95
    size = len(pack(shop.model.state(full=True)))
    shop.play(5000, fresh_arms, suits)
    assert len(pack(shop.model.state(full=True))) < 1.01 * size


@pytest.mark.parametrize("told", [True, False])
@pytest.mark.slow
def test_a_better_arm_mostly_shown_low_on_the_page_is_ranked_first_if_slots_are_told(told):
    model, rng = Shop().model, np.random.default_rng(0)
    offer, worth, seen = make_offer(["better", "worse"]), [0.45, 0.3], {0: 1.0, 31: 0.2}
    contexts = [flatten({"kind": str(kind)}) for kind in range(4)]

    def page(context):
        for arm, slot in zip([0, 1] if rng.random() < 0.1 else [1, 0], seen, strict=True):
            click = float(rng.random() < worth[arm] * seen[slot])
            yield Outcome(context, offer.ids, arm, offer.features[arm], 0.5, [], click, slot * told)

    for _ in range(200):
        model.learn([outcome for context in contexts * 6 for outcome in page(context)])
    scores = np.array([choice.scores for choice in choose(model, contexts, [offer] * 4, 0.0, rng)])
    assert scores.argmax(axis=1).tolist() == [0 if told else 1] * 4
    if told:  # Its click rate over both slots is 0.13.
        assert 0.3 < scores[:, 0].mean() < 0.5


def test_effort_falls_as_traffic_rises_but_every_outcome_is_replayed():
    def replays_each(outcomes_a_second):
        effort, count = Replay(Recipe(), np.random.default_rng(0)), outcomes_a_second // 10
        return sum(sum(effort.batches(count, 1.0, 10_000, 0.1, 100_000)) for _ in range(2000)) / (2000 * count)

    assert replays_each(100) == pytest.approx(30, abs=0.1)
    assert 2 < replays_each(5000) < 5
    assert replays_each(50_000) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_safe_arm_does_not_end_exploration_after_early_bad_luck(seed):
    shop = Shop(seed, reward_range=[-35, 5])
    shop.play(BATCH, ["nothing", "offer"], lambda arm, _: 0 if arm == "nothing" else -35 * (shop.rng.random() < 0.3))
    served = shop.play(2000, ["nothing", "offer"], lambda arm, _: 0 if arm == "nothing" else 5)
    assert share(served[-500:], "offer") > 0.8


@pytest.mark.slow
def test_many_arms_at_once_are_scored_as_they_are_one_by_one():
    rng, model = np.random.default_rng(0), Model(BanditConfig(), seed=0)
    features = [
        {"kind": f"k{at % 3}", "title": f"a fine no{at}", "sizes": {str(n): at * n for n in range(at)}}
        for at in range(30)
    ]
    offer = make_offer([DescribedArm(id=at, features=own) for at, own in enumerate(features)])
    contexts = [flatten({"likes": f"k{at % 3}", **{f"n{n}": rng.random() for n in range(8)}}) for at in range(900)]
    model.learn(
        [
            Outcome(context, offer.ids, arm, offer.features[arm], 1 / 30, [], float(arm % 3 == at % 3))
            for at, (context, arm) in enumerate(zip(contexts, rng.integers(30, size=900), strict=True))
        ]
    )
    together = [choice.scores for choice in choose(model, contexts[:2], [offer] * 2, 0.0, rng)]
    alone = [
        [choose(model, [each], [offer.among([arm])], 0.0, rng)[0].scores[0] for arm in range(30)]
        for each in contexts[:2]
    ]
    assert np.ptp(together) > 0.1
    np.testing.assert_allclose(together, alone, rtol=1e-3)


def test_a_full_term_table_leaves_no_unwritten_memory_to_be_read(monkeypatch):
    update = logistic_kernels._update

    def with_nan_in_the_scratch(*arguments):
        arguments[-1][:] = np.nan
        update(*arguments)

    monkeypatch.setattr(logistic_kernels, "_update", with_nan_in_the_scratch)
    bandit, rng = Bandit(seed=1, policy={"name": "auto", "max_terms": 64}), np.random.default_rng(0)
    for step in range(5):
        texts = [" ".join(map(str, rng.integers(50, size=30))) for _ in range(20)]
        made = bandit.decide_many([{"context": {"q": text}, "arms": [f"{step}-{at}"]} for at, text in enumerate(texts)])
        bandit.reward_many(made, rng.random(20) < 0.3)
    assert np.isfinite(bandit._model.policy.logistic.table.evidence).all()


@pytest.mark.slow
@pytest.mark.parametrize("record", [2.5, 4, 10])
def test_one_record_reward_does_not_erase_what_text_taught(record):
    bandit, rng = Bandit(list(range(4)), seed=2, reward_range=[0, 1000]), np.random.default_rng(3)

    def ask(count):
        topics = rng.integers(4, size=count)
        texts = [f"w{rng.integers(300)} topic{topic}x{rng.integers(5)} w{rng.integers(300)}" for topic in topics]
        made = bandit.decide_many([{"context": {"q": text}} for text in texts])
        return made, np.array([each.arm for each in made]) == topics

    for _ in range(30):
        made, is_right = ask(100)
        bandit.reward_many(made, rng.random(100) < np.where(is_right, 0.5, 0.05))
    before = ask(1000)[1].mean()
    bandit.reward_many(ask(1)[0], [record])
    assert ask(1000)[1].mean() > 0.97 * before > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("twice_by", ["slot", "early look"])
def test_a_context_that_is_learned_twice_has_still_come_once(twice_by):
    model = Model(BanditConfig(), seed=0)
    contexts = [flatten({"id": f"visitor{at}"}) for at in range(500)]
    outcomes = [Outcome(context, ("a",), 0, flatten(None), 1.0, [], at % 2) for at, context in enumerate(contexts)]
    if twice_by == "slot":
        model.learn(outcomes)
        model.learn([each._replace(slot=1) for each in outcomes])
    else:
        model.learn_early(outcomes)
        model.learn([each._replace(early_reward=each.reward) for each in outcomes])
    assert len(model.context_encoder.vocabulary.keys) == 48
    model.learn(outcomes[-1:])
    assert len(model.context_encoder.vocabulary.keys) == 49


def test_huge_vectors_of_a_context_and_an_arm_leave_the_scores_finite():
    *vectors, taste = (1e25 * np.random.default_rng(0).normal(size=(6, 8))).tolist()
    bandit = Bandit([{"id": at, "features": {"vector": each}} for at, each in enumerate(vectors)], seed=0)
    for turn in range(40):
        bandit.reward(bandit.decide({"taste": taste}), turn % 2)
    assert np.isfinite(list(bandit.decide({"taste": taste}).scores.values())).all()
