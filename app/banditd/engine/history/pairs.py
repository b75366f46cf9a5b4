"""Sparse counts of what came together, such as two arms that one unit liked. Their number is bounded."""

from array import array
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from banditd.records.state import State, Stateful

_MOST_PENDING = 3_000_000


def parts_of(matrix: csr_array) -> State:
    return {"data": matrix.data, "indices": matrix.indices, "starts": matrix.indptr, "columns": matrix.shape[1]}


def matrix_of(parts: State) -> csr_array:
    return csr_array((parts["data"], parts["indices"], parts["starts"]), (len(parts["starts"]) - 1, parts["columns"]))


def no_pairs() -> csr_array:
    return csr_array((0, 0), dtype=np.float32)


def strongest(matrix: csr_array, strength: np.ndarray, most: int) -> csr_array:
    """Changes it in place. `strength` is of each entry."""
    if matrix.nnz > most:
        sample = strength[:: 1 + len(strength) // 100_000]
        matrix.data[strength <= np.quantile(sample, 1 - most / matrix.nnz)] = 0
        matrix.eliminate_zeros()
    return matrix


class Pending(Stateful):
    """Groups that are yet to be counted. Each pairs all on its left with all on its right."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._columns = {name: array("i") for name in ("left", "right", "left_sizes", "right_sizes")}
        self._weights, self._pairs = array("f"), 0

    @property
    def is_full(self) -> bool:
        return self._pairs > _MOST_PENDING

    def __bool__(self) -> bool:
        return bool(self._pairs)

    def add(self, left: Sequence[int], right: Sequence[int], weight: float = 1.0) -> None:
        if left and right:
            for name, side in ("left", left), ("right", right):
                self._columns[name].extend(side)
                self._columns[f"{name}_sizes"].append(len(side))
            self._weights.append(weight)
            self._pairs += len(left) * len(right)

    def taken(self, rows: int, columns: int) -> csr_array:
        left, right = self._side("left", rows), self._side("right", columns)
        left.data *= np.repeat(self._weights, self._columns["left_sizes"])
        self._clear()
        return (left.T.tocsr() @ right).sorted_indices()

    def _side(self, name: str, width: int) -> csr_array:
        indices, starts = np.array(self._columns[name]), np.cumsum([0, *self._columns[f"{name}_sizes"]], dtype=np.int32)
        return csr_array((np.ones(len(indices), np.float32), indices, starts), (len(starts) - 1, width))

    def state(self, *, full: bool) -> State:
        columns = {name: np.array(column) for name, column in self._columns.items()}
        return columns | {"weights": np.array(self._weights), "pairs": self._pairs}

    def restore(self, state: State) -> None:
        self._columns = {name: array("i", state[name].tobytes()) for name in self._columns}
        self._weights, self._pairs = array("f", state["weights"].tobytes()), state["pairs"]
