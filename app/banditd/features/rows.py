from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np


class Rows(NamedTuple):
    """Sparse rows: row i is `columns[starts[i]:starts[i + 1]]`, with the same span of `values`."""

    starts: np.ndarray  # int64 [rows + 1]
    columns: np.ndarray  # int32 [entries]
    values: np.ndarray  # float32 [entries]

    @property
    def size(self) -> int:
        return len(self.starts) - 1


class Ragged(NamedTuple):
    """Lists of unequal lengths: list i is `values[starts[i]:starts[i + 1]]`."""

    starts: np.ndarray  # int64 [lists + 1]
    values: np.ndarray


def starts_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def ragged(lists: Sequence[Sequence[Any]], dtype: type) -> Ragged:
    starts = np.fromiter(accumulate(map(len, lists), initial=0), np.int64, len(lists) + 1)
    return Ragged(starts, np.fromiter(chain.from_iterable(lists), dtype, starts[-1]))


def empty_rows(count: int) -> Rows:
    return Rows(np.zeros(count + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))


def grown(array: np.ndarray, size: int, axis: int = 0, fill: Any = 0) -> np.ndarray:
    """`array`, lengthened to `size` along `axis`. `fill` is a value, or a function from a shape to values."""
    missing = size - array.shape[axis]
    if missing <= 0:
        return array
    shape = (*array.shape[:axis], missing, *array.shape[axis + 1 :])
    extra = fill(shape) if callable(fill) else np.broadcast_to(fill, shape)
    return np.concatenate([array, extra.astype(array.dtype)], axis=axis)
