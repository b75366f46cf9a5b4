"""The keys file's format. A secret may be pasted anywhere in it by mistake, so errors do not quote its text."""

import fnmatch
import hashlib
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from banditd.api.keys.key import Key, Rank
from banditd.records.errors import Invalid
from banditd.records.fields import BANDIT_NAME

_FIELDS = {"secret", "role", "bandits"}
_ROLES = {"caller": Rank.CALLER, "admin": Rank.ADMIN}
_FORM = 'Each key is a table [keys.NAME] with "secret", "role" and "bandits", and nothing else.'
_is_name = re.compile(BANDIT_NAME).fullmatch
_is_secret = re.compile(r"[!-~]+").fullmatch
_is_pattern = re.compile(r"[A-Za-z0-9*][A-Za-z0-9_.*-]*").fullmatch


def digest_of(secret: bytes) -> bytes:
    """The time that a look-up by digest takes says nothing of the secret."""
    return hashlib.sha256(secret).digest()


def parse_keys(content: bytes, taken: Mapping[bytes, Key]) -> dict[bytes, Key]:
    """By the digests of their secrets. `taken` has the keys from elsewhere, by their secrets."""
    keys: dict[bytes, Key] = {}
    for number, (name, table) in enumerate(_tables(content).items(), 1):
        if not (isinstance(table, dict) and "secret" in table):
            raise Invalid(f'Key number {number} has no "secret". {_FORM}')
        if not _is_name(name):
            raise Invalid(f"Key number {number} needs a name of up to 64 letters, digits, '_', '.' and '-'.")
        key, secret = _key(name, table), table["secret"].encode()
        if twin := keys.get(digest_of(secret)) or taken.get(secret):
            raise Invalid(f"Key {name} has the same secret as {twin.name}. Give each its own.")
        keys[digest_of(secret)] = key
    return keys


def _tables(content: bytes) -> dict[str, Any]:
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Invalid("It is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        place = re.search(r" \(at (line \d+, column \d+|end of document)\)$", str(error))
        raise Invalid(f"It is not valid TOML{place[0] if place else ''}.") from None
    tables = document.pop("keys", {})
    if document or not isinstance(tables, dict):
        raise Invalid(f"It holds something other than keys. {_FORM}")
    if not tables:
        raise Invalid(f"It holds no key. {_FORM}")
    return tables


def _key(name: str, table: dict[str, Any]) -> Key:
    if missing := sorted(_FIELDS - table.keys()):
        raise Invalid(f'Key {name} has no "{missing[0]}". {_FORM}')
    if table.keys() != _FIELDS:
        raise Invalid(f"Key {name} has an unknown field. {_FORM}")
    if not (isinstance(table["secret"], str) and _is_secret(table["secret"])):
        raise Invalid(f'Key {name}: "secret" is a string of ASCII with no spaces, as from `openssl rand -hex 16`.')
    if (rank := _ROLES.get(str(table["role"]))) is None:
        raise Invalid(f'Key {name}: "role" is "caller" or "admin".')
    patterns = table["bandits"] if isinstance(table["bandits"], list) else [table["bandits"]]
    if not (patterns and all(isinstance(each, str) and _is_pattern(each) for each in patterns)):
        raise Invalid(f'Key {name}: "bandits" is a name, a pattern such as "shop-*" or "*", or a list of these.')
    return Key(name, rank, None if "*" in patterns else re.compile("|".join(map(fnmatch.translate, patterns))))
