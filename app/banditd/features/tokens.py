"""Features as hashed tokens, which need no room in a vocabulary.

A category is one token, and a text adds one for each word and each pair of words. A number is two: its standardised
value, and its quarter of the values seen. The items of a list share their tokens, whatever their order, but the
elements of a vector keep their places.
"""

import hashlib
import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from banditd.features.encoder import Encoder
from banditd.features.flatten import Features, Key, nested
from banditd.features.jit import kernel, lean_kernel
from banditd.features.rows import Rows
from banditd.features.scales import INTERVALS
from banditd.features.sealing import sealed_text
from banditd.features.signals import LEAST_SPREAD, SIGNAL_KEYS
from banditd.features.words import words_of

CATEGORY, WORD, NUMBER, ELEMENT, CROSS = range(5)
_CACHED_KEYS, _LONGEST_CACHED_TEXT = 50_000, 300
_LARGEST_DEVIATION = 3.0
_LARGEST_RAW = 1e15  # The product of two must fit a float32.
_pack = struct.Struct("4q").pack


class Tokens(NamedTuple):
    """Row i is the span from `starts[i]` to `starts[i + 1]` of the other arrays."""

    starts: np.ndarray  # int64 [rows + 1]
    hashes: np.ndarray  # int64
    fields: np.ndarray  # int64: shared by a category's values, a text's words or a vector's elements
    kinds: np.ndarray  # int64
    values: np.ndarray  # float32: the words of a text, and the elements of a vector, have a norm of about 1 together
    places: np.ndarray  # int64: in a vector
    raw: np.ndarray  # float32


def _hash(*parts: object) -> int:
    return _hash_of_text(repr(parts))


def _hash_of_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


@lru_cache(1 << 14)
def _gram_hash(field: str, size: int, gram: object) -> int:
    """`_hash(field, size, gram)`, from the field's `repr`."""
    return _hash_of_text(f"({field}, {size}, {gram!r})")


@lru_cache(1 << 10)
def _field_hashes(field: str) -> tuple[int, int, int]:
    """From the field's `repr`: `_hash(field)`, and the same with the sizes 1 and 2."""
    return _hash_of_text(f"({field},)"), _hash_of_text(f"({field}, 1)"), _hash_of_text(f"({field}, 2)")


class _Packed(dict[Key, bytes]):
    """Each key's tokens, as hash, field, kind, and an element's place, a text's count of words or a least spread."""

    def __missing__(self, key: Key) -> bytes:
        *path, last = key
        field = [part for part in nested(path) if type(part) is not int]
        if type(last) is str:
            words, name = words_of(last), repr(field)
            is_short = len(name) <= _LONGEST_CACHED_TEXT
            fields = _field_hashes(name) if is_short else _field_hashes.__wrapped__(name)
            packed = _pack(_hash(field, sealed_text(last)), fields[0], CATEGORY, 0)
            for size, grams in ((1, set[object](words)), (2, set[object](pairwise(words)))) if words else ():
                hashes = sorted([_gram_hash(name, size, gram) for gram in grams])
                packed += b"".join([_pack(each, fields[size], WORD, len(hashes)) for each in hashes])
            if len(last) > _LONGEST_CACHED_TEXT:
                return packed
        elif type(place := path[-1] if last is None else last) is int:
            packed = _pack(_hash(field, place), _hash(field, "vector"), ELEMENT, place)
        else:
            packed = _pack(_hash(field, None), _hash(field, "number"), NUMBER, LEAST_SPREAD * (key in SIGNAL_KEYS))
        if len(self) >= _CACHED_KEYS:
            self.clear()
        if sum(len(part) for part in path if type(part) is str) <= _LONGEST_CACHED_TEXT:
            self[key] = packed
        return packed


_packed = _Packed()


def packed_tokens(batch: Sequence[Features]) -> bytearray:
    """The part of their tokens that is the same for every model."""
    return bytearray().join(map(_packed.__getitem__, chain.from_iterable([features.keys for features in batch])))


def tokens_of(batch: Sequence[Features] | bytearray, rows: Rows, encoder: Encoder) -> Tokens:
    """`rows` is the batch as the encoder encoded it. A number that the encoder has no scale for is left out."""
    packed = batch if isinstance(batch, bytearray) else packed_tokens(batch)
    scales = encoder.scales
    records = np.frombuffer(packed, np.int64).reshape(-1, 4)
    return Tokens(*_tokens(records, *rows, encoder.scale_of, scales.centre, scales.spread, scales.quantiles))


@lru_cache(8)
def no_tokens(rows: int) -> Tokens:
    none, no_values = np.zeros(0, np.int64), np.zeros(0, np.float32)
    return Tokens(np.zeros(rows + 1, np.int64), none, none, none, no_values, none, no_values)


@lean_kernel
def _copy(records: np.ndarray, record: int, out: np.ndarray, at: int) -> None:
    for part in range(4):
        out[part, np.uint64(at)] = records[np.uint64(record), part]


@kernel
def _tokens(
    records: np.ndarray,
    row_starts: np.ndarray,
    indices: np.ndarray,
    raw: np.ndarray,
    scale_of: np.ndarray,
    centre: np.ndarray,
    spread: np.ndarray,
    quantiles: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    most = len(records) + len(indices)
    starts, out = np.zeros(len(row_starts), np.int64), np.empty((4, most), np.int64)
    values, raws = np.empty(most, np.float32), np.zeros(most, np.float32)
    count = record = 0
    for row in range(len(starts) - 1):
        for entry in range(row_starts[row], row_starts[row + 1]):
            kind, scale = records[record, 2], scale_of[indices[entry]] if indices[entry] >= 0 else -1
            if kind == CATEGORY or scale >= 0:
                _copy(records, record, out, count)
                values[count], raws[count] = 1.0, min(max(raw[entry], -_LARGEST_RAW), _LARGEST_RAW)
                count += 1
            if kind != CATEGORY and scale >= 0:
                deviation = (raw[entry] - centre[scale]) / spread[scale]
                if kind == NUMBER and spread[scale] < records[record, 3]:
                    deviation = (raw[entry] - centre[scale]) / records[record, 3]
                values[count - 1] = min(max(deviation, -_LARGEST_DEVIATION), _LARGEST_DEVIATION)
            if kind == NUMBER and scale >= 0:
                quarter = 0
                for edge in range(1, 4):
                    quarter += raw[entry] > quantiles[scale, edge * INTERVALS // 4]
                _copy(records, record, out, count)
                values[count] = 1.0
                out[0, count] += 1 + quarter
                out[1, count] += 1
                count += 1
            record += 1
            while record < len(records) and records[record, 2] == WORD:
                _copy(records, record, out, count)
                values[count] = 1 / math.sqrt(records[record, 3])
                count, record = count + 1, record + 1
        first = starts[row]
        for at in range(starts[row] + 1, count + 1):
            if at == count or out[1, at] != out[1, first]:
                if out[2, first] == ELEMENT:
                    values[first:at] /= math.sqrt(at - first)
                first = at
        starts[row + 1] = count
    return starts, out[0, :count], out[1, :count], out[2, :count], values[:count], out[3, :count], raws[:count]
