"""A model as users download it: all that deciding and further learning need, and nothing of the log."""

import json

from banditd.engine.model.model import Model
from banditd.engine.model.rehearsal import is_sound
from banditd.records.config import BanditConfig
from banditd.records.errors import Conflict, Invalid, NewerFormat
from banditd.records.state import State, pack, unpack
from banditd.records.transaction import Count

_NOT_A_MODEL = "This is not a whole banditd model file. Send the bytes as they were downloaded."


def write_model(
    model: Model, config: BanditConfig, counts: list[Count] | None = None, history: State | None = None
) -> bytes:
    """`counts` are of the budgets of a `Bandit`, which has no store to keep them or its `history` in."""
    # A server keeps its own values of these, and `Bandit.load` has no other source for them.
    rules = {"arms", "campaigns", "caps", "timezone", "sticky_seconds", "history", "goal", "min_effect"}
    defaults = config.model_dump(include={"min_exploration", "metrics", "shortlist", *rules})
    return pack(
        {
            "made_under": model.made_under,
            "defaults": defaults,
            "counts": counts,
            "model": model.state(full=True),
        }
        | ({"history": history} if history else {})
    )


def _unpacked(data: bytes) -> tuple[State, BanditConfig]:
    try:
        saved = unpack(data, "The model file")
        return saved, BanditConfig.from_fields(saved["made_under"])
    except NewerFormat as error:
        raise Invalid(str(error), error.code) from None
    except Exception:
        raise Invalid(_NOT_A_MODEL) from None


def config_in(data: bytes) -> State:
    """Fields of a configuration that fits the file."""
    saved, _ = _unpacked(data)
    return {**saved.get("defaults", {}), **saved["made_under"]}


def counts_in(data: bytes) -> list[Count] | None:
    counts = _unpacked(data)[0].get("counts")
    return None if counts is None else list(map(Count._make, counts))


def history_in(data: bytes) -> State | None:
    return _unpacked(data)[0].get("history")


def read_model(data: bytes, config: BanditConfig) -> Model:
    saved, theirs = _unpacked(data)
    model = Model(config, seed=0)
    if not model.fits(theirs):
        made_under = saved["made_under"] | {"objective": theirs.objective}
        raise Conflict(
            "The model was made under other settings. "
            f"First PATCH the bandit, with ?retrain=true or ?reset=true, to: {json.dumps(made_under)}",
            "model_mismatch",
        )
    try:
        model.restore(saved["model"])
        sound = is_sound(model)
    except Exception:
        sound = False
    if not sound:
        raise Invalid(_NOT_A_MODEL)
    return model
