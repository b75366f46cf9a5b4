"""A string of several words as those words, in any script."""

import unicodedata

_MOST_CHARACTERS, _MOST_WORDS = 4000, 200
# These are written without spaces, so each character counts as a word. Pairs of them then stand for the real words.
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def _is_unspaced(character: str) -> bool:
    return not character.isascii() and unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


class _Spacing(dict[int, str]):
    """For `str.translate`. It leaves marks within their words, where a pattern of word characters would split them."""

    def __missing__(self, code: int) -> str:
        character, kind = chr(code), unicodedata.category(chr(code))[0]
        is_own_word = kind == "S" or _is_unspaced(character)
        self[code] = " " if kind in "PZC" else f" {character} " if is_own_word else character
        return self[code]


_spacing = _Spacing()


def words_of(text: str) -> list[str]:
    """Empty for a single word, or for an id such as `ad-17`."""
    text = text[:_MOST_CHARACTERS]
    if len(text.split(maxsplit=1)) < 2 and (text.isascii() or not any(map(_is_unspaced, text))):
        return []
    words = unicodedata.normalize("NFKC", text).casefold().translate(_spacing).split()
    return words[:_MOST_WORDS] if len(words) > 1 else []
