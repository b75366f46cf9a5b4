"""Policies by name."""

from typing import Any

from banditd.policies.auto.policy import Auto
from banditd.policies.base import Parameters, Policy
from banditd.policies.deep.bayes_by_backprop import BayesByBackprop
from banditd.policies.deep.bootstrap import Bootstrap
from banditd.policies.deep.epsilon_greedy import EpsilonGreedy
from banditd.policies.deep.neural_linear import NeuralLinear
from banditd.policies.deep.sghmc import Sghmc
from banditd.policies.linear.banditron import Banditron
from banditd.policies.linear.cts import CTS
from banditd.policies.linear.linear_ts import LinearTS
from banditd.policies.linear.linucb import LinUCB
from banditd.policies.neuralbandit.neuralbandit1 import NeuralBandit1
from banditd.policies.neuralbandit.neuralbandit2 import NeuralBandit2
from banditd.policies.neuralbandit.neuralbandit3 import NeuralBandit3
from banditd.policies.thompson import Thompson
from banditd.policies.uniform import Uniform
from banditd.records.config import PolicyChoice
from banditd.records.errors import Invalid, quoted

POLICIES: dict[str, type[Policy[Any]]] = {
    "auto": Auto,
    "neuralbandit1": NeuralBandit1,
    "neuralbandit2": NeuralBandit2,
    "neuralbandit3": NeuralBandit3,
    "banditron": Banditron,
    "linucb": LinUCB,
    "cts": CTS,
    "linear-ts": LinearTS,
    "epsilon-greedy": EpsilonGreedy,
    "neural-linear": NeuralLinear,
    "bootstrap": Bootstrap,
    "bayes-by-backprop": BayesByBackprop,
    "sghmc": Sghmc,
    "thompson": Thompson,
    "uniform": Uniform,
}

# A serving model travels as one value, and Redis takes none above 512 MiB.
MAX_MODEL_BYTES = 480 << 20


def policy_type(name: str) -> type[Policy[Any]]:
    if name not in POLICIES:
        raise Invalid(f"Unknown policy {quoted(name)}. Choose from: {', '.join(POLICIES)}.", "unknown_policy")
    return POLICIES[name]


def parameters_of(choice: PolicyChoice) -> Parameters:
    parameters = policy_type(choice.name).parameters_type.from_fields(choice.model_extra, within="policy")
    if (bound := parameters.memory_bound()) > MAX_MODEL_BYTES:
        raise Invalid(
            f"With these parameters {choice.name} could grow to {bound >> 20} MiB, and the limit is "
            f"{MAX_MODEL_BYTES >> 20} MiB. Lower tracked_arms or the model's sizes.",
            "limit_exceeded",
        )
    return parameters


def spelled_out(choice: PolicyChoice) -> PolicyChoice:
    """The choice with every default written in, so that a later change of defaults leaves it alone."""
    return PolicyChoice(name=choice.name, **parameters_of(choice).model_dump())


def is_same_policy(one: PolicyChoice, other: PolicyChoice) -> bool:
    """A choice that was stored before a parameter existed has that parameter's default."""
    try:
        return one == other or spelled_out(one) == spelled_out(other)
    except Invalid:  # A later release wrote it.
        return False


def check_weighs_worth(name: str, arms: str) -> None:
    """`arms` names some that have a value or a cost."""
    if not policy_type(name).weighs_worth:
        able = " or ".join(other for other, policy in POLICIES.items() if policy.weighs_worth)
        raise Invalid(f"The policy {name} cannot weigh the value or cost of {arms}. Use {able}.", "rule_unsupported")
