"""A bandit's tag, and changes that are made only if it is as their caller last saw it (RFC 9110, section 13)."""

import re
from dataclasses import dataclass

from banditd.records.errors import Conflict, PreconditionFailed
from banditd.store.base import BanditState

_LISTED_TAG = re.compile(r'(?:^|,)[ \t]*(W/)?("[^"]*")[ \t]*(?=,|$)')


def tag_of(revision: int, edited: int) -> str:
    """Both are positions in the log, which never repeat under one name."""
    return f'"{revision}-{edited}"'


@dataclass
class Precondition:
    """Goes with one call, and brings back the tag that the call left."""

    if_match: str | None = None
    if_none_match: str | None = None
    omits_arms: bool = False
    """The body is that of a bandit with too many arms to list, so it suits only one whose arms it leaves in place."""
    tag: str = ""

    @property
    def is_set(self) -> bool:
        return self.if_match is not None or self.if_none_match is not None

    def check(self, name: str, state: BanditState | None) -> None:
        self.tag = tag_of(state.revision, state.edited) if state else ""
        if self.if_match is not None and not self._is_in(self.if_match, counts_weak=False):
            raise PreconditionFailed(f"{self._mismatch(name)} Nothing was changed.")
        if self.if_none_match is not None and self._is_in(self.if_none_match, counts_weak=True):
            raise PreconditionFailed(f"Bandit {name} exists, and If-None-Match rules that out. Nothing was changed.")
        if self.omits_arms and not (state and state.edited):
            raise Conflict(
                f'This body has "arms": null, as GET gives for over 1,000 arms, so {name} would be left with none. '
                'Copy a bandit whole with `banditd dump` and `banditd apply`. For its settings alone, send "arms": [].',
                "would_drop_arms",
            )

    def _is_in(self, listed: str, *, counts_weak: bool) -> bool:
        if listed.strip() == "*":
            return bool(self.tag)
        return any(tag == self.tag and (counts_weak or not weak) for weak, tag in _LISTED_TAG.findall(listed))

    def _mismatch(self, name: str) -> str:
        if not self.tag:
            return f"There is no bandit {name} for If-Match to match. To create it, leave that header out."
        if all(weak for weak, _ in _LISTED_TAG.findall(self.if_match or "")):
            return "If-Match takes the ETag with its double quotes, and without the W/ that a proxy may add."
        return f"Bandit {name} has changed since the ETag in If-Match was read. GET it again, and redo your change."
