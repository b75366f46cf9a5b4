import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from banditd.engine.model.outcome import Outcome
from banditd.features.flatten import flatten
from banditd.policies.base import NEW_ARM
from banditd.policies.deep.backprop import gradients
from banditd.policies.deep.network import Layout, Network, patches, predict
from banditd.records.errors import Invalid
from banditd.records.state import arrays_in
from support.problems import ARMS, colours, decide, new_model, play, restored, saved

DEEP = ["epsilon-greedy", "neural-linear", "bootstrap", "bayes-by-backprop", "sghmc"]
VISITOR = {"likes": "green", "age": 35, "member": True}
PRIOR, NOISE = 0.05, 0.5


def teach(model, contexts, rewards, arm="only"):
    model.learn(
        [
            Outcome(flatten(context), (arm,), 0, flatten(None), 1.0, [], float(reward))
            for context, reward in zip(contexts, rewards, strict=True)
        ]
    )


def everything(policy):
    return policy.memory.recall(np.arange(policy.memory.size))


def linear_problem(name, **parameters):
    """A linear policy that remembers 24 outcomes, and the mean and precision of its exact posterior."""
    model = new_model(name, hidden_layers=0, prior_variance=PRIOR, noise_deviation=NOISE, **parameters)
    rng = np.random.default_rng(0)
    sizes, flags = rng.normal(size=24), rng.random(24) < 0.7
    contexts = [{"size": float(size), "flag": "on" if flag else None} for size, flag in zip(sizes, flags, strict=True)]
    teach(model, contexts, (0.4 + 0.2 * sizes + 0.3 * flags).clip(0, 1))
    data = everything(model.policy)
    design = np.c_[model.policy._inputs(data.context), np.ones(24)]
    precision = design.T @ design / NOISE**2 + np.eye(3) / PRIOR
    return model.policy, np.linalg.solve(precision, design.T @ (data.target - 0.5) / NOISE**2), precision


def coefficients(weights):
    return np.r_[weights["head"][0, 1], weights["head_bias"][0, 1]]


@pytest.mark.slow
def test_bayes_by_backprop_finds_the_best_independent_gaussians():
    policy, mean, precision = linear_problem("bayes-by-backprop")
    data, means, deviations = everything(policy), [], []
    for _ in range(3000):
        policy._step(data)
        means.append(coefficients(policy.network.weights))
        deviations.append(coefficients(policy.deviations()))
    assert np.mean(means[1000:], axis=0) == pytest.approx(mean, abs=0.015)
    # Mean field matches the precision's diagonal, not the covariance's.
    assert np.mean(deviations[1000:], axis=0) == pytest.approx(precision.diagonal() ** -0.5, rel=0.06)


@pytest.mark.slow
def test_sghmc_samples_the_posterior_with_its_correlations():
    policy, mean, precision = linear_problem("sghmc", learning_rate=0.1, friction=0.2, steps_per_sample=5)
    data, samples = everything(policy), []
    for step in range(1, 8001):
        policy._step(data)
        if step % 50 == 0:
            samples += list(np.c_[policy.pool["head"][:, 1], policy.pool["head_bias"][:, 1]])
    covariance = np.linalg.inv(precision)
    deviation = np.sqrt(covariance.diagonal())
    assert np.mean(samples, axis=0) == pytest.approx(mean, abs=0.02)
    assert np.std(samples, axis=0) == pytest.approx(deviation, rel=0.1)
    assert covariance[1, 2] / deviation[1] / deviation[2] < -0.5
    assert np.corrcoef(np.transpose(samples)) == pytest.approx(covariance / np.outer(deviation, deviation), abs=0.12)


def by_torch_layers(weights, layout, inputs, arms):
    """One member's prediction for one arm a row, from torch's own layers."""

    def layer(name, values, matrix=None):
        return functional.linear(values, (weights[name] if matrix is None else matrix).T, weights[f"{name}_bias"][0])

    played = functional.one_hot(arms, 4).float()
    if layout.image_shape:
        filters = weights["filters"].T.reshape(5, 1, 5, 5)
        maps = functional.conv2d(inputs.reshape(-1, 1, *layout.image_shape), filters, weights["filters_bias"][0], 3)
        inputs = maps.relu().permute(0, 2, 3, 1).flatten(1)
    for depth in range(layout.hidden_layers):
        if layout.arm_as_input and depth == 0:
            inputs = layer("layer0", torch.cat([inputs, played], 1), torch.cat([weights["layer0"], weights["arm"]]))
        else:
            inputs = layer(f"layer{depth}", inputs)
        inputs = inputs.relu()
    if layout.arm_as_input:
        return layer("output", inputs)[:, 0] + 0.5
    return (functional.linear(inputs, weights["head"], weights["head_bias"][:, 0]) * played).sum(1) + 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [*(Layout(depth, 7) for depth in (0, 1, 2)), Layout(1, 7, True), Layout(2, 7, True), Layout(1, 7, False, (9, 14))],
    ids=str,
)
def test_predictions_and_gradients_agree_with_torchs_layers(layout):
    rng = np.random.default_rng(1)
    network = Network(layout, 2, rng)
    network.widen(126, untrained=True)
    for arm_row in (1, 2, 3):
        network.reset_arm(arm_row)
    raw, arms = rng.standard_normal((6, 126), np.float32), rng.integers(4, size=(6, 3))
    inputs = patches(raw, layout.image_shape) if layout.image_shape else raw
    target, share = rng.random(6, np.float32), rng.random((2, 6), np.float32)
    predicted = predict(network.weights, inputs, arms)
    found = gradients(network.weights, inputs, arms[:, 0], target, share)
    for member in range(2):
        own = {name: torch.tensor(weight[member], requires_grad=True) for name, weight in network.weights.items()}
        expected = torch.stack([by_torch_layers(own, layout, torch.tensor(raw), torch.tensor(arm)) for arm in arms.T])
        np.testing.assert_allclose(predicted[member].T, expected.detach().numpy(), atol=1e-5)
        ((expected[0] - torch.tensor(target)) ** 2 * torch.tensor(share[member]) / 2).sum().backward()
        for name, weight in own.items():
            np.testing.assert_allclose(found[name][member], weight.grad.numpy(), atol=1e-5)


@pytest.mark.slow
def test_deciding_imports_no_torch(tmp_path):
    for name in DEEP:
        model = new_model(name)
        play(model, colours, 48, seed=2)
        (tmp_path / name).write_bytes(saved(model, full=False))
    program = """
import pathlib, sys
import numpy as np
from banditd.engine.model.model import Model
from banditd.engine.model.rehearsal import warm_up
from banditd.engine.deciding.stages import choose
from banditd.engine.deciding.offer import make_offer
from banditd.features.flatten import flatten
from banditd.records.config import BanditConfig
from banditd.records.state import unpack
import banditd.api.app
for file in pathlib.Path(sys.argv[1]).iterdir():
    config = BanditConfig.from_fields({"policy": {"name": file.name}})
    warm_up(config, learning=False)
    model = Model(config, 0)
    model.restore(unpack(file.read_bytes(), "The model"))
    choose(model, [flatten({"likes": "red"})], [make_offer(["red", "new"])], 0.0, np.random.default_rng(0))
    print("torch" in sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True, check=True)
    assert ran.stdout.split() == ["False"] * len(DEEP)


def test_a_new_input_changes_no_prediction_until_it_is_trained():
    model = new_model("bootstrap")
    play(model, colours, 64, seed=3)
    network, inputs = model.policy.network, np.random.default_rng(3).standard_normal((5, 20), np.float32)
    arms = np.tile([1, 2, 3], (5, 1))
    before = predict(network.weights, inputs, arms)
    network.widen(20, untrained=False)
    assert network.weights["layer0"].shape[1] == 20
    np.testing.assert_allclose(predict(network.weights, inputs, arms), before, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", DEEP)
def test_a_late_input_is_learned(name):
    model = new_model(name)
    play(model, lambda rng: ({"member": bool(rng.integers(2))}, ARMS, colours(rng)[2]), 64, seed=4)
    play(model, colours, 640, seed=5)
    assert np.mean(play(model, colours, 160, seed=6, floor=0.0)[1]) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("name", DEEP)
def test_a_better_new_arm_takes_over_without_the_floor(name):
    model = new_model(name)
    play(model, lambda rng: ({}, ARMS, "red" if rng.random() < 0.9 else None), 320, seed=7)
    choices, _ = play(model, lambda rng: ({}, ["new", *ARMS], "new"), 480, seed=8, floor=0.0)
    assert np.mean([choice.arm == 0 for choice in choices[-96:]]) > 0.8


def test_a_forgotten_arms_outcomes_train_nothing():
    model = new_model("epsilon-greedy")
    teach(model, [VISITOR] * 8, [1] * 8)
    policy = model.policy
    assert any(part.any() for part in policy._gradient(policy.network.weights, everything(policy)).values())
    policy.reset_arm(1)
    assert (everything(policy).arm == NEW_ARM).all()
    assert not any(part.any() for part in policy._gradient(policy.network.weights, everything(policy)).values())


def test_effort_goes_by_outcomes_however_they_are_batched():
    singly, together = (new_model("epsilon-greedy", steps_per_outcome=0.25) for _ in range(2))
    for _ in range(30):
        teach(singly, [VISITOR], [1])
    teach(together, [VISITOR] * 30, [1] * 30)
    assert singly.policy.adam.steps == together.policy.adam.steps == 7


def test_a_bootstrap_network_learns_only_from_its_own_part():
    model = new_model("bootstrap", networks=40, inclusion=0.25, steps_per_outcome=16.0)
    teach(model, [{}], [1])
    given = model.policy.memory.tag.items[0] >> np.arange(40) & 1
    assert 4 <= given.sum() <= 18
    assert (model.policy.network.weights["head_bias"][:, 1, 0] != 0).tolist() == given.astype(bool).tolist()


def test_neural_linear_is_exact_for_the_features_that_it_serves():
    model = new_model("neural-linear", hidden_size=8, rebuild_share=0.5)
    rng = np.random.default_rng(9)
    contexts, rewards = [{"kind": str(kind)} for kind in rng.integers(4, size=100)], rng.random(100)
    for at in range(0, 100, 10):
        teach(model, contexts[at : at + 10], rewards[at : at + 10])
    policy = model.policy
    assert 10 < policy.rebuilt_at < policy.learned
    design = policy.features(everything(policy).context).astype(np.float64)
    precision = design.T @ design + np.eye(9)
    mean = np.linalg.solve(precision, design.T @ rewards)
    noise = (1.5 + (rewards @ rewards - mean @ precision @ mean) / 2) / (1.5 + 100 / 2 - 1)
    assert policy.posterior.mean[1] == pytest.approx(mean, abs=1e-5)
    assert policy.largest_eigenvalue(1) == pytest.approx(noise / np.linalg.eigvalsh(precision)[0], rel=1e-4)


def bright_bands(rng):
    band, image = rng.integers(3), rng.random((12, 11))
    image[4 * band : 4 * band + 4] += 2
    return {"image": image.ravel().tolist()}, ARMS, ARMS[band]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameters", "problem"),
    [
        ("neural-linear", {"network": "two-layer"}, colours),
        ("neural-linear", {"network": "convolution", "image_shape": [12, 11]}, bright_bands),
        *((name, {"hidden_layers": depth}, colours) for name in DEEP[3:] for depth in (0, 2)),
    ],
)
def test_every_network_learns_serves_and_resumes(name, parameters, problem):
    model = new_model(name, **parameters)
    play(model, problem, 480, seed=10)
    copy, decider = (restored(new_model(name, 99, **parameters), saved(model, full)) for full in (True, False))
    context = problem(np.random.default_rng(11))[0]
    assert decide(decider, context, ARMS, np.random.default_rng(12)) == decide(
        model, context, ARMS, np.random.default_rng(12)
    )
    choices, rewards = play(model, problem, 96, seed=13, floor=0.0)
    assert np.mean(rewards) > 0.8
    assert play(copy, problem, 96, seed=13, floor=0.0)[0] == choices


@pytest.mark.parametrize("name", DEEP)
def test_the_stated_bound_covers_a_full_model(name, monkeypatch):
    monkeypatch.setattr("banditd.policies.memory.MAX_ENTRIES", 1000)
    model = new_model(name, tracked_arms=3, max_inputs=200, memory_size=8)
    for arm in "abcde":
        teach(model, [{f"{arm}{place}": "on" for place in range(100)}] * 8, [1] * 8, arm)
    bound = model.policy.parameters.memory_bound()
    assert 0.8 * bound < sum(array.nbytes for array in arrays_in(model.policy.state(full=True))) <= bound


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [
        ("neural-linear", {"network": "lstm"}, "network"),
        ("neural-linear", {"image_shape": [28]}, "image_shape"),
        ("bayes-by-backprop", {"hidden_layers": 3}, "hidden_layers"),
        ("bootstrap", {"networks": 63, "max_inputs": 65_536}, "MiB"),
    ],
)
def test_bad_parameters_are_refused(name, parameters, cause):
    with pytest.raises(Invalid, match=cause):
        new_model(name, **parameters)
