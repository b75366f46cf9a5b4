"""The forms in which policies read encoded rows."""

import math

import numpy as np

from banditd.features.encoder import CATEGORY, ELEMENT, NUMBER, Encoder
from banditd.features.jit import kernel
from banditd.features.rows import Rows, starts_of
from banditd.features.scales import INTERVALS


class View:
    """Gives each index its columns, in order of arrival. Past `max_width`, columns are shared."""

    def __init__(self, encoder: Encoder, max_width: int, columns_per_number: int) -> None:
        self.encoder = encoder
        self._max_width = max_width
        self._columns_per_number = columns_per_number
        self._first = np.zeros(1, np.int64)
        self._wrapped, self._width = self._first, 0
        self._laid_out_for: np.ndarray | None = None

    @property
    def first_columns(self) -> np.ndarray:  # [indices + 1]
        self._follow_encoder()
        return self._first

    def _follow_encoder(self) -> None:
        kinds = self.encoder.kinds
        if kinds is not self._laid_out_for:  # The encoder replaces the array whenever it changes.
            self._first = first = self._lay_out()
            self._wrapped, self._width = first % self._max_width, min(int(first[-1]), self._max_width)
            self._laid_out_for = kinds

    def _lay_out(self) -> np.ndarray:
        return starts_of(np.where(self.encoder.kinds == NUMBER, self._columns_per_number, 1))

    @property
    def width(self) -> int:
        self._follow_encoder()
        return self._width


class BinnedView(View):
    """Sparse: a category is one binary column, and a number is one of `bins` equally frequent ones."""

    def __init__(self, encoder: Encoder, max_width: int, bins: int = 5) -> None:
        super().__init__(encoder, max_width, bins)

    def __call__(self, rows: Rows) -> Rows:
        encoder, scales = self.encoder, self.encoder.scales
        return Rows(
            *_binned(
                *rows,
                encoder.kinds,
                encoder.scale_of,
                scales.quantiles,
                scales.centre,
                scales.spread,
                self.first_columns,
                self._columns_per_number,
                self._max_width,
            )
        )


class DenseView(View):
    """Bounded and dense: a category is 0 or 1, a number is standardised, and anything absent is 0."""

    def __init__(self, encoder: Encoder, max_width: int) -> None:
        super().__init__(encoder, max_width, 1)

    def __call__(self, rows: Rows) -> np.ndarray:  # float32 [rows, width]
        self._follow_encoder()
        return self._fill(rows, self._wrapped, self._width)

    def _fill(self, rows: Rows, column_of: np.ndarray, width: int) -> np.ndarray:
        encoder, scales = self.encoder, self.encoder.scales
        return _dense(*rows, encoder.kinds, encoder.scale_of, scales.centre, scales.spread, column_of, width)


class VectorView(DenseView):
    """The first long vector that the contexts held, intact and on one scale: an image, say."""

    @property
    def width(self) -> int:
        return self._max_width

    def __call__(self, rows: Rows) -> np.ndarray:  # float32 [rows, max_width]
        return self._fill(rows, self.first_columns, self.width)

    def _lay_out(self) -> np.ndarray:
        """An element's column is its place in the vector. Every other index has none, -1."""
        keys = self.encoder.vocabulary.keys
        path = next((key[:-1] for key in keys if type(key[-1]) is int), None)
        places = [key[-1] if type(key[-1]) is int and key[:-1] == path else -1 for key in keys]
        return np.array([*places, -1], np.int64)


@kernel
def _soft_clip(standardised: float) -> float:
    """Unchanged within 3, logarithmic beyond, and never above 10."""
    size = abs(standardised)
    return standardised if size <= 3 else math.copysign(min(3 + math.log(size - 2), 10.0), standardised)


@kernel
def _element(value: float, centre: float, spread: float) -> float:
    """An element of a long vector keeps its zero: it is divided by the vector's root mean square."""
    return _soft_clip(value / math.sqrt(centre * centre + spread * spread))


@kernel
def _binned(
    starts: np.ndarray,
    indices: np.ndarray,
    raw: np.ndarray,
    kinds: np.ndarray,
    scale_of: np.ndarray,
    quantiles: np.ndarray,
    centre: np.ndarray,
    spread: np.ndarray,
    first: np.ndarray,
    bins: int,
    max_width: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    new_starts = np.zeros(len(starts), np.int64)
    columns = np.empty(len(indices), np.int32)
    values = np.empty(len(indices), np.float32)
    count = 0
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            index = indices[at]
            if index < 0:
                continue
            column, value, scale = first[index], 1.0, scale_of[index]
            if kinds[index] == ELEMENT:
                value = _element(raw[at], centre[scale], spread[scale])
            elif kinds[index] != CATEGORY:
                # The middle of a tied value's ranks, so that both values of a lopsided flag get a bin.
                twice_rank = 0
                for level in range(INTERVALS + 1):
                    twice_rank += (quantiles[scale, level] < raw[at]) + (quantiles[scale, level] <= raw[at])
                column += twice_rank * bins // (2 * INTERVALS + 3)
            columns[count], values[count] = column % max_width, value
            count += 1
        new_starts[row + 1] = count
    return new_starts, columns[:count], values[:count]


@kernel
def _dense(
    starts: np.ndarray,
    indices: np.ndarray,
    raw: np.ndarray,
    kinds: np.ndarray,
    scale_of: np.ndarray,
    centre: np.ndarray,
    spread: np.ndarray,
    column_of: np.ndarray,
    width: int,
) -> np.ndarray:
    dense = np.zeros((len(starts) - 1, width), np.float32)
    for row in range(len(dense)):
        for at in range(starts[row], starts[row + 1]):
            index = indices[at]
            if index < 0 or not 0 <= column_of[index] < width:
                continue
            value, scale = 1.0, scale_of[index]
            if kinds[index] == ELEMENT:
                value = _element(raw[at], centre[scale], spread[scale])
            elif kinds[index] == NUMBER:
                value = _soft_clip((raw[at] - centre[scale]) / spread[scale])
            dense[row, column_of[index]] += value
    return dense
