"""Arms whose names programs respell: `10.00` as `10`, and `True` as `true`."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

_WHOLE, _DECIMAL = re.compile(r"(-?\d+)[.,]00?"), re.compile(r"(-?\d+)[.,](\d*?)0*")
_FROM_FLOAT = re.compile(r"-?\d+([.,]0)?")


def plain(arm: str) -> str:
    """Within one file, two spellings with the same plain form are one arm."""
    if whole := _WHOLE.fullmatch(arm):
        return whole[1]
    return arm.lower() if arm.lower() in ("true", "false") else arm


def one_spelling_each(arms: Collection[str]) -> dict[str, str]:
    """An arm stays as typed, unless it is typed in two ways, or all are whole numbers that pandas wrote as `1.0`."""
    groups, are_floats = _grouped(arms, plain), all(map(_FROM_FLOAT.fullmatch, arms))
    return {arm: plain(arm) if are_floats or len(groups[plain(arm)]) > 1 else arm for arm in arms}


class KnownArms:
    def __init__(self, arms: Iterable[str]) -> None:
        self.names = dict.fromkeys(arms)
        self._by_value = _grouped(self.names, _value)

    def spelling_of(self, arm: str) -> str:
        """The known arm that is the same number or truth value, if just one is. Otherwise `arm` itself."""
        alike = [] if arm in self.names else self._by_value.get(_value(arm), [])
        return alike[0] if len(alike) == 1 else arm


def _value(arm: str) -> str:
    number = _DECIMAL.fullmatch(arm)
    return f"{number[1]}.{number[2]}".rstrip(".") if number else plain(arm)


def _grouped(arms: Iterable[str], form: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for arm in arms:
        groups[form(arm)].append(arm)
    return groups
