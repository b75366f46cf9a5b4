"""The linear policies and their posterior, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from banditd.engine.deciding.offer import make_offer
from banditd.engine.model.outcome import Outcome
from banditd.features.encoder import Encoder
from banditd.features.flatten import flatten
from banditd.features.views import DenseView, VectorView
from banditd.policies.choice import thompson_shares, win_shares
from banditd.policies.linear.posterior import REFACTORISE_EVERY, LinearPosterior
from banditd.records.errors import Invalid
from banditd.records.state import arrays_in, is_finite
from support.problems import ARMS, colours, decide, new_model, play, restored, saved

PRECISION, SHAPE, SCALE = 0.7, 2.0, 3.0


def new_posterior(arms=2, **options):
    posterior = LinearPosterior(PRECISION, SHAPE, SCALE, **options)
    for arm_row in range(1, arms + 1):
        posterior.reset_arm(arm_row)
    return posterior


def sample(count, width=6, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(count, width)) * (rng.random((count, width)) < density)
    arms = rng.integers(1, 3, count)
    return inputs, arms, arms * (inputs @ rng.normal(size=width)) + rng.normal(0, 2, count)


def closed_form(inputs, rewards):
    precision = inputs.T @ inputs + PRECISION * np.eye(inputs.shape[1])
    mean = np.linalg.solve(precision, inputs.T @ rewards)
    scale = SCALE + (rewards @ rewards - mean @ precision @ mean) / 2
    return mean, np.linalg.inv(precision), SHAPE + len(rewards) / 2, scale


def assert_exact(posterior, inputs, arms, rewards):
    probes = inputs[-20:]
    for arm_row in range(3):
        mean, covariance, shape, scale = closed_form(inputs[arms == arm_row], rewards[arms == arm_row])
        prediction = posterior.predict(probes, np.full((len(probes), 1), arm_row))
        np.testing.assert_allclose(posterior.covariance[arm_row], covariance, atol=1e-9)
        np.testing.assert_allclose(prediction.mean[:, 0], probes @ mean, atol=1e-8)
        np.testing.assert_allclose(prediction.variance[:, 0], (probes @ covariance * probes).sum(axis=1), atol=1e-9)
        assert (posterior.noise_shape[arm_row], posterior.noise_scale[arm_row]) == pytest.approx((shape, scale))
        assert posterior.largest_eigenvalue(arm_row) == pytest.approx(np.linalg.norm(covariance, 2))


@pytest.mark.parametrize("count", [30, 3 * REFACTORISE_EVERY])
@pytest.mark.parametrize("density", [0.1, 1.0])
def test_updates_give_the_closed_form(count, density):
    posterior, data = new_posterior(), sample(count, 24, density)
    for start in range(0, count, 50):
        posterior.learn(*(part[start : start + 50] for part in data))
    assert_exact(posterior, *data)


def test_a_rebuild_forgets_the_past_and_learning_goes_on_from_it():
    posterior, data = new_posterior(), sample(200)
    posterior.learn(*sample(50, width=9, seed=1))
    posterior.rebuild(*(part[:150] for part in data))
    posterior.learn(*(part[150:] for part in data))
    assert_exact(posterior, *data)


def test_a_new_input_joins_as_if_it_had_always_been_zero():
    posterior, (inputs, arms, rewards) = new_posterior(), sample(200)
    inputs[:100, 3:] = 0
    posterior.learn(inputs[:100, :3], arms[:100], rewards[:100])
    assert posterior.predict(2 * np.eye(6)[5:], np.array([[1]])).variance == pytest.approx(4 / PRECISION)
    posterior.learn(inputs[100:], arms[100:], rewards[100:])
    assert_exact(posterior, inputs, arms, rewards)


def test_a_reset_returns_one_arm_to_the_prior():
    posterior, (inputs, arms, rewards) = new_posterior(), sample(200)
    posterior.learn(inputs, arms, rewards)
    posterior.reset_arm(1)
    assert_exact(posterior, inputs[arms == 2], arms[arms == 2], rewards[arms == 2])


def test_a_slot_that_does_not_exist_is_refused():
    with pytest.raises(IndexError, match="reset_arm"):
        new_posterior().predict(np.ones((1, 2)), np.array([[3]]))


def test_the_posterior_narrows_and_finds_the_noise():
    posterior, data, widths = new_posterior(), sample(10_000), []
    for start, stop in ((0, 0), (0, 100), (100, 1000), (1000, 10_000)):
        posterior.learn(*(part[start:stop] for part in data))
        widths.append(posterior.largest_eigenvalue(1))
    assert (np.divide(widths[1:], widths[:-1]) < 0.2).all()
    assert posterior.noise_scale[1] / (posterior.noise_shape[1] - 1) == pytest.approx(4, rel=0.1)


@pytest.mark.slow
def test_a_million_collinear_updates_stay_sound():
    posterior, rng, count = new_posterior(), np.random.default_rng(2), 1_000_000
    # One-hot columns add up to the intercept, and the last two columns are all but equal.
    number = rng.normal(size=(count, 1))
    inputs = np.hstack([np.ones((count, 1)), np.eye(4)[rng.integers(4, size=count)], number, number + 1e-7])
    rewards, arms = inputs @ rng.normal(size=7) + rng.normal(size=count), np.ones(count, int)
    for start in range(0, count, 700):
        posterior.learn(inputs[start : start + 700], arms[start : start + 700], rewards[start : start + 700])
    assert 0 < posterior.unchecked[1] < REFACTORISE_EVERY
    mean, covariance, _, scale = closed_form(inputs, rewards)
    assert np.linalg.eigvalsh(posterior.covariance[1]).min() > 0
    prediction = posterior.predict(inputs[:50], arms[:50, None])
    np.testing.assert_allclose(prediction.mean[:, 0], inputs[:50] @ mean, atol=1e-6)
    np.testing.assert_allclose(prediction.variance[:, 0], (inputs[:50] @ covariance * inputs[:50]).sum(1), rtol=1e-3)
    assert posterior.noise_scale[1] == pytest.approx(scale)


def test_inputs_that_round_the_prior_away_leave_a_usable_posterior():
    posterior, inputs = new_posterior(), np.full((64, 4), 2.0**30)
    posterior.rebuild(inputs, np.ones(64, int), np.full(64, 3.0))
    assert is_finite(posterior.state(full=True))
    assert posterior.predict(inputs[:1], np.array([[1]])).mean == pytest.approx(3, rel=0.05)


def test_draws_match_drawing_the_noise_and_then_the_weights():
    posterior, (inputs, _, rewards), rng = new_posterior(), sample(3), np.random.default_rng(3)
    posterior.learn(inputs, np.ones(3, int), rewards)
    probe, arms = np.ones((1, 6)), np.array([[1, 0, 0]])
    draws = posterior.draw(posterior.predict(probe, arms), arms, 50_000, rng)[0]
    mean, covariance, shape, scale = closed_form(inputs, rewards)
    noise = np.sqrt(stats.invgamma.rvs(shape, scale=scale, size=(50_000, 1), random_state=rng))
    weights = mean + noise * rng.multivariate_normal(np.zeros(6), covariance, 50_000)
    assert stats.ks_2samp(draws[:, 0], weights @ probe[0]).pvalue > 0.01
    assert abs(stats.spearmanr(draws[:, 1], draws[:, 2]).statistic) < 0.02


def test_the_diagonal_option_keeps_the_mean_and_serves_no_matrix():
    posterior, (inputs, arms, rewards) = new_posterior(diagonal=True), sample(200)
    posterior.learn(inputs, arms, rewards)
    decider = restored(LinearPosterior(diagonal=True), saved(posterior, full=False))
    mean, covariance, _, _ = closed_form(inputs[arms == 1], rewards[arms == 1])
    prediction = decider.predict(inputs, np.ones((200, 1), int))
    np.testing.assert_allclose(prediction.mean[:, 0], inputs @ mean)
    np.testing.assert_allclose(prediction.variance[:, 0], inputs**2 @ (1 / np.linalg.inv(covariance).diagonal()))
    assert max(array.ndim for array in arrays_in(posterior.state(full=False))) == 2


def test_diagonal_thompson_sampling_learns():
    _, rewards = play(new_model("linear-ts", diagonal=True), colours, 800, seed=4, floor=0.0)
    assert np.mean(rewards[-200:]) > 0.9


def test_thompson_shares_average_the_winners_and_split_ties():
    draws = np.random.default_rng(5).integers(-2, 2, (6, 9, 4))
    np.testing.assert_allclose(thompson_shares(draws), win_shares(draws).mean(axis=1))


def taught(policy, outcomes, **parameters):
    """After (arm, propensity, reward) outcomes with an empty context, whose one input is the intercept."""
    model, offer = new_model(policy, **parameters), make_offer(ARMS[:2])
    model.learn(
        [Outcome(flatten({}), offer.ids, arm, offer.features[arm], chance, [], paid) for arm, chance, paid in outcomes]
    )
    return model


@pytest.mark.parametrize(("alpha", "expected"), [(3.5, [1, 0]), (3.7, [0, 1])])
def test_linucb_turns_to_the_less_known_arm_where_the_bounds_cross(alpha, expected):
    # 3/4 + alpha / sqrt(4) = 0 + alpha / sqrt(2) at alpha = 3.62.
    model = taught("linucb", [(0, 0.5, 1.0)] * 3 + [(1, 0.5, 0.0)], alpha=alpha)
    assert decide(model, {}, ARMS[:2], np.random.default_rng(6))[0].probabilities == expected


def test_cts_plays_an_arm_with_the_probability_that_it_is_best():
    model = taught("cts", [(0, 0.5, 1.0)] * 3 + [(1, 0.5, 0.0)], scale=0.8)
    choices = decide(model, {}, ARMS[:2], np.random.default_rng(7), times=2000)
    expected = stats.norm.cdf(0.75 / (0.8 * np.sqrt(1 / 4 + 1 / 2)))
    assert np.mean([choice.probabilities[0] for choice in choices]) == pytest.approx(expected, abs=0.005)


def test_banditron_lowers_the_greedy_arm_and_raises_the_rewarded_one():
    # First both arms tie and lose a half each, and red gains 1 / 0.5. Then red loses 1, and green gains 1 / 0.1.
    model = taught("banditron", [(0, 0.5, 1.0), (1, 0.1, 1.0)])
    assert model.policy.weights[:, 0].tolist() == [0, 0.5, 9.5]


@pytest.mark.parametrize("policy", ["banditron", "linucb", "cts", "linear-ts"])
def test_the_memory_bound_is_what_a_full_model_holds(policy):
    def crowded(rng):
        return {f"flag{rng.integers(99)}": "on"}, [f"arm{rng.integers(99)}"], None

    model = new_model(policy, tracked_arms=8, max_inputs=16)
    play(model, crowded, 160, seed=8)
    held = sum(array.nbytes for array in arrays_in(model.policy.state(full=True)))
    assert 0.8 * model.policy.parameters.memory_bound() <= held <= model.policy.parameters.memory_bound()


def test_matrices_too_large_to_store_are_refused():
    with pytest.raises(Invalid, match="tracked_arms"):
        new_model("linucb", max_inputs=1000)


@pytest.mark.parametrize(("kind", "width"), [(DenseView, 100), (VectorView, 70)])
def test_a_view_follows_its_encoder_across_a_restore(kind, width):
    vector = list(range(1, 71))
    before, after = flatten({"size": 1, "image": vector}), flatten({"image": vector, "size": 1})
    encoder, other = Encoder(), Encoder()
    view = kind(encoder, width)
    view(encoder.learn([before]))
    expected = kind(other, width)(other.learn([after]))
    restored(encoder, saved(other))
    np.testing.assert_array_equal(view(encoder.encode([after])), expected)
    assert (np.diff(expected[0, :70]) > 0).all()
