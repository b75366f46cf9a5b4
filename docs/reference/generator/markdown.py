"""The few pieces of Markdown that the pages are made of."""

import inspect
import re
from collections.abc import Iterable, Iterator, Sequence

Row = tuple[str, ...]
# Help is plain text. These parts of it read better as code, and some would be taken for markup.
_CODE_IN_HELP = re.compile(
    r"`[^`]*`|(?<![\w-])--[a-z][a-z-]*|\b[A-Z]+(?:_[A-Z]+)+\b|\b[a-z]+(?:_[a-z]+)+\b|\b[a-z][\w+]*://\S*[^\s.,;]|\*"
)


class Undescribed(Exception):
    """Something that the reference lists has no description in the code."""


def one_line(text: str) -> str:
    return " ".join(text.split())


def described(what: str, text: str | None) -> str:
    if not text or not text.strip():
        raise Undescribed(f"{what} has no description. Give it one in the code.")
    return one_line(text)


def paragraphs(text: str | None) -> list[str]:
    return [one_line(part) for part in inspect.cleandoc(text or "").split("\n\n")]


def from_help(text: str) -> str:
    return _CODE_IN_HELP.sub(lambda found: f"`{found[0].strip('`')}`", text)


def number(value: float) -> str:
    is_whole = value == int(value) and abs(value) < 1e9
    return f"{int(value):,}" if is_whole else re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.4g}")


def anchor(heading: str) -> str:
    """As GitHub makes it."""
    return "#" + re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def listed(words: Iterable[str], joiner: str = "and") -> str:
    *first, last = words
    return f"{', '.join(first)} {joiner} {last}" if first else last


def table(header: Row, rows: Sequence[Row]) -> str:
    """A column that is empty in every row is left out."""
    if not rows:
        return ""
    kept = [column for column in range(len(header)) if any(row[column] for row in rows)]
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join("| " + " | ".join(line[at].replace("|", "\\|") for at in kept) + " |" for line in lines)


class SharedRows:
    """Tables for the sections of one page. A row that an earlier section has becomes a link to that section."""

    def __init__(self, header: Row) -> None:
        self._header = header
        self._homes: dict[Row, str] = {}

    def of(self, heading: str, rows: Sequence[Row]) -> Iterator[str]:
        earlier: dict[str, list[str]] = {}
        for row in rows:
            if (home := self._homes.setdefault(row, heading)) != heading:
                earlier.setdefault(home, []).append(row[0])
        yield table(self._header, [row for row in rows if self._homes[row] == heading])
        if earlier:
            yield "\n".join(f"- As for [{home}]({anchor(home)}): {listed(names)}" for home, names in earlier.items())
