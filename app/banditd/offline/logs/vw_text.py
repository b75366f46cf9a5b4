"""Reads Vowpal Wabbit's text: `action:cost:probability | features`, or for `--cb_adf` a line for each action."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from banditd.offline.logs.base import Log, Row, id_of
from banditd.offline.tables.batch import listed
from banditd.offline.tables.json_lines import numbered_lines
from banditd.records.errors import quoted
from banditd.records.limits import Limits
from banditd.records.logged import FORMAT, LoggedArm, LoggedOutcome
from banditd.records.namespaces import merged

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LABEL = re.compile(rf"(\d{{1,9}})(?::({_NUMBER})(?::({_NUMBER}))?)?")
_LABELLED_LINE = re.compile(rf"(\d+\s+)*\d+:{_NUMBER}:{_NUMBER}(\s[^|]*)?\|")
_UNLABELLED_LINE = re.compile(r"(shared\b[^|]*|'\S*\s*|(\d+\s+)*)\|")


def is_vw_text(head: Sequence[str]) -> bool:
    first = next((line for line in head if not _UNLABELLED_LINE.match(line)), "")
    return bool(_LABELLED_LINE.match(first))


class _Label(NamedTuple):
    action: int
    cost: float
    probability: float | None


class _Line(NamedTuple):
    number: int
    is_shared: bool
    actions: list[int]
    label: _Label | None
    tag: str
    features: str


class VwTextLog(Log):
    def __init__(self, path: Path, arms: Sequence[str] = ()) -> None:
        super().__init__(path)
        actions, labels, last, most_arms = set[int](), 0, -1, Limits().max_arms
        has_shared = has_bare_action = has_labels_together = False
        for line in self._lines():
            labels = (labels if line.number == last + 1 else 0) + (line.label is not None)
            has_shared, has_labels_together = has_shared or line.is_shared, has_labels_together or labels > 1
            has_bare_action, last = has_bare_action or not line.actions, line.number
            actions.update(line.actions)
            if len(actions) > most_arms:
                raise self.fault(line.number, f"there are more than {most_arms:,} different actions")
        self._is_multiline = has_shared or (has_bare_action and not has_labels_together)
        self._arms: list[str | int | LoggedArm] = [*arms] or [*sorted(actions)]
        self._unlabelled = 0

    def notes(self) -> list[str]:
        notes = ["Vowpal Wabbit's text: each reward is minus the cost."]
        if not self._is_multiline:
            notes.append(f"Arms, on offer unless a line lists its own: {listed(list(map(str, self._arms)))}")
        return notes + [f"Examples left out because they have no cost: {self._unlabelled:,}."] * bool(self._unlabelled)

    def rows(self) -> Iterator[Row]:
        self._unlabelled = 0
        for lines in self._examples():
            labelled = [line for line in lines if line.label]
            if len(labelled) > 1:
                raise self.fault(labelled[1].number, "a second action has a cost. End each example with a blank line")
            if not labelled:
                self._unlabelled += 1
                continue
            (chosen,), arms = labelled, self._arms
            assert chosen.label
            if self._is_multiline:
                actions = [line for line in lines if not line.is_shared]
                arms = [self._arm(line, number) for number, line in enumerate(actions, 1)]
                arm, shared = id_of(arms[actions.index(chosen)]), [line for line in lines if line.is_shared]
            else:
                arm, shared = chosen.label.action, lines
                arms = [*chosen.actions] if len(chosen.actions) > 1 else arms
            outcome = LoggedOutcome(
                format=FORMAT,
                context=merged(list(map(self._features, shared))) or None,
                arms=arms,
                arm=arm,
                propensity=chosen.label.probability,
                reward=0.0 - chosen.label.cost,
            )
            yield Row(chosen.number, outcome)

    def _examples(self) -> Iterator[list[_Line]]:
        lines: list[_Line] = []
        for line in self._lines():
            if lines and (not self._is_multiline or line.is_shared or line.number > lines[-1].number + 1):
                yield lines
                lines = []
            lines.append(line)
        yield lines

    def _lines(self) -> Iterator[_Line]:
        for number, text in numbered_lines(self.path):
            start, bar, features = text.partition("|")
            words = start.split()
            is_shared = words[:1] == ["shared"]
            # A tag begins with a quote, or touches the bar.
            has_tag = bool(words) and not _LABEL.fullmatch(words[-1]) and words[-1] != "shared"
            tag = words.pop() if has_tag and (words[-1][0] == "'" or not start[-1].isspace()) else ""
            parts = [part for word in words[is_shared:] if (part := _LABEL.fullmatch(word))]
            costed = [part for part in parts if part[2]]
            if not bar or len(parts) < len(words[is_shared:]) or len(costed) > 1:
                raise self.fault(number, f"{quoted(text)} does not begin with one `action:cost:probability |`")
            labels = (_Label(int(part[1]), float(part[2]), float(part[3]) if part[3] else None) for part in costed)
            label = None if is_shared else next(labels, None)
            yield _Line(number, is_shared, [int(part[1]) for part in parts], label, tag.lstrip("'"), features)

    def _arm(self, line: _Line, number: int) -> str | int | LoggedArm:
        name, features = line.tag or number, self._features(line)
        return LoggedArm(name, features) if features else name

    def _features(self, line: _Line) -> dict[str, Any]:
        """`name=value` is a category, `name:2` a number, and other words are the set `text`."""
        members: list[dict[str, Any]] = []
        for section in line.features.split("|"):
            words = section.split()
            namespace, scale = self._weighted(line, words.pop(0)) if section[:1].strip() else ("", None)
            for word in words:
                name, weight = self._weighted(line, word)
                key, equals, value = name.partition("=")
                member: dict[str, Any] = {key: value} if equals else {"text": name}
                if weight is not None and not (equals and weight == 1):
                    member = {name: weight * (1.0 if scale is None else scale)}
                members.append({namespace: member} if namespace else member)
        return merged(members)

    def _weighted(self, line: _Line, word: str) -> tuple[str, float | None]:
        name, colon, weight = word.partition(":")
        if colon and not (re.fullmatch(_NUMBER, weight) and math.isfinite(float(weight))):
            raise self.fault(line.number, f"in {quoted(word)}, a number must follow the colon. Write text after =")
        return name, float(weight) if colon else None
