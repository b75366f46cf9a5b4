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
# The Python client's ids: the bandit's name, a tilde, the time of making in Unix milliseconds, then random digits.
_CLIENT_FORM = re.compile(rf"{BANDIT_NAME}~([0-9a-f]{{12}})[0-9a-f]{{20}}")
# The start of 2025. Digits that give an earlier time are random ones, as from a client that does not date its ids.
_EARLIEST_MAKING = 1_735_689_600_000


class IdParts(NamedTuple):
    bandit: str
    deadline: int


def new_ids(bandit: str, deadline: int, count: int) -> list[str]:
    prefix, digits = f"{bandit}.{deadline:011x}", secrets.token_hex(count * _RANDOM_DIGITS // 2)
    return [prefix + digits[start : start + _RANDOM_DIGITS] for start in range(0, len(digits), _RANDOM_DIGITS)]


def made_by_client_at(decision_id: str) -> int | None:
    """The caller chose these digits, so they may word a refusal but must never grant anything."""
    found = _CLIENT_FORM.fullmatch(decision_id)
    return made if found and (made := int(found[1], 16)) >= _EARLIEST_MAKING else None


def parse_id(decision_id: str) -> IdParts | None:
    found = _FORM.fullmatch(decision_id)
    return IdParts(found[1], int(found[2], 16)) if found else None
