"""How many features a context has at least, found from its text in a small part of the time that parsing takes."""

_FIRST_PART = 64 << 10


def has_more_features(text: bytes, most: int) -> bool:
    """True only if that is sure. The start of a very large one is enough to tell."""
    return any(_least_features(part) > most for part in dict.fromkeys((text[:_FIRST_PART], text)))


def _least_features(text: bytes) -> int:
    """Every value but nulls, empty containers, and the strings of lists, which may repeat."""
    pieces = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
    skeleton = b'"'.join(pieces[::2]).translate(None, b" \t\r\n")  # Each string is now one quotation mark.
    strings_in_lists = skeleton.count(b'"') - skeleton.count(b":") - skeleton.count(b':"')
    return skeleton.count(b",") - strings_in_lists - sum(map(skeleton.count, (b"null", b"[]", b"{}")))
