"""A category's value as a hash. A model can match it to the same value in a request, and nobody can read it."""

import hashlib

from banditd.features.flatten import Key

_MARK, _DIGEST_BYTES = "\0", 8


def sealed_text(text: str) -> str:
    """Sealing twice changes nothing, so a remembered outcome is read as a fresh one is."""
    if len(text) == 1 + 2 * _DIGEST_BYTES and text[0] == _MARK:
        return text
    return _MARK + hashlib.blake2b(text.encode(errors="replace"), digest_size=_DIGEST_BYTES).hexdigest()


def sealed(key: Key) -> Key:
    return (*key[:-1], sealed_text(value)) if type(value := key[-1]) is str else key
