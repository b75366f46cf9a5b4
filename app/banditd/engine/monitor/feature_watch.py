"""Looks for features that a model can make little of. It keeps checksums of values, never the values."""

import re
import zlib

import msgspec

from banditd.features.flatten import Features
from banditd.features.words import words_of

_WATCHED_FEATURES = 128
_LONGEST_NAME = 80
_REMEMBERED_VALUES = 256
_FORGET_AFTER = 100
_FADE = 0.998
_VALUES_FOR_AN_ID = 100
_REPEATS_OF_AN_ID = 0.01
_VALUES_FOR_A_NUMBER = 30
# Fewer different whole numbers than this are likely to be codes, and do no harm as categories.
_DIFFERENT_WHOLE_NUMBERS = 13

_as_number = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?(?:[eE][-+]?[0-9]+)?").fullmatch
_is_named_as_id = re.compile(r"(?:^|[_-])(?:id|ID)$|[a-z](?:Id|ID)$").search


class _Feature(msgspec.Struct):
    last_seen: int = 0
    count: int = 0
    values: list[int] = []
    fading_count: float = 0.0
    fading_repeats: float = 0.0
    numerals: int = 0
    """How many of the latest values in a row were numbers in quotes."""
    has_fractions: bool = False

    def add(self, text: str, is_string: bool) -> None:
        checksum = zlib.crc32(text.encode())
        repeated = checksum in self.values
        if not repeated:
            self.values.append(checksum)
            del self.values[:-_REMEMBERED_VALUES]
        self.count += 1
        self.fading_count = _FADE * self.fading_count + 1
        self.fading_repeats = _FADE * self.fading_repeats + repeated
        if is_string and (number := _as_number(text)):
            self.numerals += 1
            self.has_fractions |= bool(number[1])
        elif text:
            self.numerals, self.has_fractions = 0, False

    @property
    def is_id(self) -> bool:
        never_repeats = self.fading_repeats <= _REPEATS_OF_AN_ID * self.fading_count
        return self.count >= _VALUES_FOR_AN_ID and never_repeats and not self.has_fractions

    @property
    def is_quoted_number(self) -> bool:
        varied = len(self.values) >= (2 if self.has_fractions else _DIFFERENT_WHOLE_NUMBERS)
        return self.numerals >= _VALUES_FOR_A_NUMBER and varied


class FeatureWatch(msgspec.Struct):
    samples: int = 0
    features: dict[str, _Feature] = {}

    def add(self, sample: Features, reads_words: bool = False) -> None:
        self.samples += 1
        for key, value in zip(*sample, strict=True):
            kind = key[-1]
            if type(kind) is str:
                text = "" if reads_words and words_of(kind) else kind  # A sentence is read, so it is no id.
            elif kind is None and _is_named_as_id(str(key[-2])):
                text = str(value)
            else:
                continue
            name = ".".join(map(str, key[:-1]))[:_LONGEST_NAME]
            if name not in self.features and len(self.features) < _WATCHED_FEATURES:
                self.features[name] = _Feature()
            if feature := self.features.get(name):
                feature.add(text, kind is not None)
                feature.last_seen = self.samples
        if self.samples % 10 == 0:
            oldest = self.samples - _FORGET_AFTER
            self.features = {name: each for name, each in self.features.items() if each.last_seen > oldest}

    def ids(self) -> list[str]:
        return [name for name, feature in self.features.items() if feature.is_id]

    def quoted_numbers(self) -> list[str]:
        """One that is named as an id is a category, however it is spelled."""
        return [name for name, each in self.features.items() if each.is_quoted_number and not _is_named_as_id(name)]
