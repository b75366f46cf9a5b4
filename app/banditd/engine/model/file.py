"""A model as users download it: all that deciding and further learning need, and nothing of the log."""

import json

from banditd.engine.model.model import Model
from banditd.engine.model.rehearsal import is_sound
from banditd.policies.registry import is_same_policy
from banditd.records.config import BanditConfig, PolicyChoice
from banditd.records.errors import Conflict, Invalid, NewerFormat
from banditd.records.state import pack, unpack


def write_model(model: Model, config: BanditConfig) -> bytes:
    return pack({"made_under": config.model_dump(include={"policy", "reward_range"}), "model": model.state(full=True)})


def read_model(data: bytes, config: BanditConfig) -> Model:
    not_a_model = Invalid("This is not a whole banditd model file. Send the bytes as they were downloaded.")
    try:
        saved = unpack(data, "The model file")
        made_under = dict(saved["made_under"])
        policy = PolicyChoice.from_fields(made_under["policy"])
    except NewerFormat as error:
        raise Invalid(str(error), error.code) from None
    except Exception:
        raise not_a_model from None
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
        raise not_a_model
    return model
