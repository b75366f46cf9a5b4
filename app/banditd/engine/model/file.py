"""A model as users download it: all that deciding and further learning need, and nothing of the log."""

import json

from banditd.engine.model.model import Model
from banditd.engine.model.rehearsal import is_sound
from banditd.policies.registry import is_same_policy
from banditd.records.config import BanditConfig, PolicyChoice
from banditd.records.errors import Conflict, Invalid, NewerFormat
from banditd.records.state import State, pack, unpack

_NOT_A_MODEL = "This is not a whole banditd model file. Send the bytes as they were downloaded."


def write_model(model: Model, config: BanditConfig) -> bytes:
    made_under = config.model_dump(include={"policy", "reward_range"})
    # A server keeps its own values of these, and `Bandit.load` has no other source for them.
    defaults = config.model_dump(include={"arms", "min_exploration"})
    return pack({"made_under": made_under, "defaults": defaults, "model": model.state(full=True)})


def _unpacked(data: bytes) -> tuple[State, PolicyChoice]:
    try:
        saved = unpack(data, "The model file")
        return saved, PolicyChoice.from_fields(saved["made_under"]["policy"])
    except NewerFormat as error:
        raise Invalid(str(error), error.code) from None
    except Exception:
        raise Invalid(_NOT_A_MODEL) from None


def config_in(data: bytes) -> State:
    """Fields of a configuration that fits the file."""
    saved, _ = _unpacked(data)
    return {**saved.get("defaults", {}), **saved["made_under"]}


def read_model(data: bytes, config: BanditConfig) -> Model:
    saved, policy = _unpacked(data)
    made_under = saved["made_under"]
    if not is_same_policy(policy, config.policy) or made_under.get("reward_range") != config.reward_range:
        raise Conflict(
            "The model was made under other settings. "
            f"First PATCH the bandit, with ?reset=true, to: {json.dumps(made_under)}",
            "model_mismatch",
        )
    model = Model(config, seed=0)
    try:
        model.restore(saved["model"])
        sound = is_sound(model)
    except Exception:
        sound = False
    if not sound:
        raise Invalid(_NOT_A_MODEL)
    return model
