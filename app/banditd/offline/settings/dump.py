"""Writes a bandit in the form of the config file: a line for each setting, campaign and arm, in a fixed order."""

import json
import re
from collections.abc import Iterator
from typing import Any

from banditd.offline.settings.definition import Deployed, Fields

_is_bare_key = re.compile(r"[A-Za-z0-9_-]+").fullmatch
_FIRST_KEYS = {"id": 0, "name": 1}


def as_toml(value: Any) -> str:
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: (_FIRST_KEYS.get(key, len(_FIRST_KEYS)), key))
        return f"{{ {', '.join(f'{_key(key)} = {as_toml(value[key])}' for key in keys)} }}" if keys else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    # TOML has no null, and a gap in a list of features must keep its place. It is read back as null.
    return "nan" if value is None else json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _key(key: str) -> str:
    return key if _is_bare_key(key) else as_toml(key)


def dumped(name: str, bandit: Deployed, *, live: bool) -> str:
    return "".join(f"{line}\n" for line in _lines(name, bandit, live))


def _lines(name: str, bandit: Deployed, live: bool) -> Iterator[str]:
    yield f"[bandits.{_key(name)}]"
    if live and bandit.is_stopped:
        yield "# It was stopped. Applying this file neither stops nor resumes a bandit."
    for setting, value in bandit.settings.items():
        if live or setting != "rollout":
            yield f"{setting} = {as_toml(sorted(value) if setting == 'metrics' else value)}"
    for field, listed in ("campaigns", bandit.campaigns), ("arms", bandit.arms):
        yield f"{field} = [" if listed else f"{field} = []"
        for id in sorted(listed):
            fields: Fields = {key: value for key, value in listed[id].items() if live or key != "enabled"}
            yield f"  {as_toml(fields['id'] if field == 'arms' and len(fields) == 1 else fields)},"
        yield from ["]"] * bool(listed)
