"""The service's own decision ids: the bandit's name, a dot, then the deadline and 128 random bits in hex.

The name routes a reward. The deadline tells a late reward from an unknown one, and makes ids sort by
time, which keeps the index quick to add to.
"""

import re
import secrets
from typing import NamedTuple

from banditd.records.fields import BANDIT_NAME

_RANDOM_DIGITS = 32
_FORM = re.compile(rf"({BANDIT_NAME})\.([0-9a-f]{{11}})[0-9a-f]{{{_RANDOM_DIGITS}}}")


class IdParts(NamedTuple):
    bandit: str
    deadline: int


def new_ids(bandit: str, deadline: int, count: int) -> list[str]:
    prefix, digits = f"{bandit}.{deadline:011x}", secrets.token_hex(count * _RANDOM_DIGITS // 2)
    return [prefix + digits[start : start + _RANDOM_DIGITS] for start in range(0, len(digits), _RANDOM_DIGITS)]


def parse_id(decision_id: str) -> IdParts | None:
    found = _FORM.fullmatch(decision_id)
    return IdParts(found[1], int(found[2], 16)) if found else None
