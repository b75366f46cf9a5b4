"""Decision ids and units, and the keys of their records.

The service's own id is the bandit's name, a dot, and then in hex the deadline, a random sheet, a row and a secret. The
name routes a reward, the deadline tells a late reward from an unknown one, and the sheet and row say where its showing
is filed. Keys sort by time where their ids do, which keeps a store's index quick to add to.
"""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from banditd.engine.deciding.offer import check_id_length
from banditd.records.errors import Invalid
from banditd.records.fields import BANDIT_NAME
from banditd.records.limits import Limits
from banditd.records.transaction import BRIEF, LASTING, TIMED

SHEET_ROWS, SECRET_DIGITS = 64, 20
_ROW = slice(-SECRET_DIGITS - 2, -SECRET_DIGITS)
_ROW_NAMES = [f"{row:02x}" for row in range(SHEET_ROWS)]
_FORM = re.compile(rf"({BANDIT_NAME})\.([0-9a-f]{{11}})[0-9a-f]{{32}}")
_FILED_KEY = re.compile(rf"{BRIEF}\.[0-9a-f]{{43}}")
# The clients' ids: the bandit's name, a tilde, the time of making in Unix milliseconds, then random digits.
_CLIENT_FORM = re.compile(rf"({BANDIT_NAME})~([0-9a-f]{{12}})[0-9a-f]{{20}}")
# The start of 2025. Digits that give an earlier time are random ones, as from a client that does not date its ids.
_EARLIEST_MAKING = 1_735_689_600_000


class IdParts(NamedTuple):
    bandit: str
    deadline: int


def new_ids(bandit: str, deadline: int) -> Iterator[str]:
    """Without end, and a sheet at a time."""
    while True:
        sheet, digits = f"{bandit}.{deadline:011x}{secrets.token_hex(5)}", ""
        for row, name in enumerate(_ROW_NAMES):
            if not digits:
                digits = secrets.token_hex(SECRET_DIGITS // 2 * (8 if row else 1))
            yield sheet + name + digits[:SECRET_DIGITS]
            digits = digits[SECRET_DIGITS:]


def made_by_client_at(decision_id: str) -> int | None:
    """The caller chose these digits, so they may word a refusal but must never grant anything."""
    found = _CLIENT_FORM.fullmatch(decision_id)
    return made if found and (made := int(found[2], 16)) >= _EARLIEST_MAKING else None


def parse_id(decision_id: str) -> IdParts | None:
    found = _FORM.fullmatch(decision_id)
    return IdParts(found[1], int(found[2], 16)) if found else None


def bandit_named_in(decision_id: str) -> str | None:
    """By an id that the service or one of its clients made."""
    return found[1] if (found := _FORM.fullmatch(decision_id) or _CLIENT_FORM.fullmatch(decision_id)) else None


def showing_key(decision_id: str, bandit: str) -> str:
    """Most ids begin with their bandit's name, which the key leaves out."""
    if not decision_id.isprintable():
        return f"{BRIEF}!{msgspec.json.encode(decision_id).decode()}"
    if decision_id.startswith(bandit) and decision_id[len(bandit) : len(bandit) + 1] in (".", "~"):
        return BRIEF + decision_id[len(bandit) :]
    return f"{BRIEF}={decision_id}"


def id_of(key: str, bandit: str) -> str:
    if key[1] == "!":
        return msgspec.json.decode(key[2:], type=str)
    return key[2:] if key[1] == "=" else bandit + key[1:]


def sheet_of(key: str) -> tuple[str, int] | None:
    """The key of the sheet that may hold this showing, and its row."""
    if not _FILED_KEY.fullmatch(key):
        return None
    return f"{BRIEF}#{key[2 : _ROW.start]}", int(key[_ROW], 16)


def marks_key(key: str, reward_id: str) -> str:
    return f"{BRIEF}+{hashlib.blake2b(msgspec.json.encode([key, reward_id]), digest_size=12).hexdigest()}"


def digest_of(unit: str | int, limits: Limits) -> str:
    """A store knows a unit only by this. 7 and "7" are one unit."""
    if unit == "":
        raise Invalid("The unit is empty. Leave it out for a visitor who has no id.")
    check_id_length(text := str(unit), "The unit", limits)
    return base64.b64encode(hashlib.blake2b(text.encode(), digest_size=10).digest()).decode().rstrip("=")


def unit_key(digest: str) -> str:
    return LASTING + digest


def links_key(digest: str) -> str:
    return f"{TIMED}@{digest}"


def hold_key(key: str, deadline: int) -> str:
    return f"{TIMED}{deadline:x}{key}"


def is_hold(key: str) -> bool:
    return key[1] != "@"
