"""From `--policy` and `--set` to a configuration for each policy."""

from collections.abc import Sequence
from typing import Any

import msgspec

from banditd.policies.registry import parameters_of, policy_type
from banditd.records.config import DEFAULT_POLICY, BanditConfig
from banditd.records.errors import Invalid, quoted

_FLOOR = "min_exploration"


def configs_for(policies: Sequence[str], assignments: Sequence[str] = ()) -> list[BanditConfig]:
    """Each KEY=VALUE goes to every policy that has the parameter."""
    known = {name: policy_type(name).parameters_type.model_fields for name in policies or [DEFAULT_POLICY]}
    settings = dict(map(_parse, assignments))
    allowed = {_FLOOR}.union(*known.values())
    if unknown := sorted(settings.keys() - allowed):
        raise Invalid(
            f"{quoted(unknown[0])} is not a parameter of {' or '.join(known)}. "
            f"--set takes: {', '.join(sorted(allowed))}."
        )
    floor = {_FLOOR: settings[_FLOOR]} if _FLOOR in settings else {}
    configs = []
    for name, fields in known.items():
        own = {key: value for key, value in settings.items() if key in fields}
        config = BanditConfig.from_fields({"policy": {"name": name, **own}, **floor})
        # A bad value must stop the command now, not after the policies before it have run.
        parameters_of(config.policy)
        configs.append(config)
    return configs


def _parse(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise Invalid(f"--set takes KEY=VALUE, such as gamma=0.01, not {quoted(assignment)}.")
    try:
        return key, msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return key, text
