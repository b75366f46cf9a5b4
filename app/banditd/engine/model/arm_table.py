from collections import OrderedDict
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from banditd.policies.base import NEW_ARM
from banditd.records.state import State, Stateful


class ArmTable(Stateful):
    """Which row of the weights each arm has. When all are taken, the arm longest without an outcome loses its row."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._arm_rows: OrderedDict[str, int] = OrderedDict()  # Longest without an outcome first.
        self._latest: tuple[list[tuple[str, ...]], np.ndarray] | None = None

    @property
    def is_full(self) -> bool:
        return len(self._arm_rows) == self.capacity

    def find(self, ids: tuple[str, ...]) -> list[int]:
        return list(map(self._arm_rows.get, ids, repeat(NEW_ARM)))

    def of_offers(self, offered: list[tuple[str, ...]]) -> np.ndarray:  # int32 [n, k]
        """Later calls may get the same array, so leave it as it is."""
        if (latest := self._latest) is None or latest[0] != offered:
            latest = self._latest = offered, np.array(self.find_each(offered), np.int32)
        return latest[1]

    def find_each(self, offered: Sequence[tuple[str, ...]]) -> list[list[int]]:
        arm_rows = {ids: self.find(ids) for ids in set(offered)}
        return [arm_rows[ids] for ids in offered]

    def ids_by_row(self) -> dict[int, str]:
        return {arm_row: arm for arm, arm_row in self._arm_rows.items()}

    def touch(self, arm: str) -> int | None:
        """Note an outcome for the arm. Returns the arm row that it was given, if it had none."""
        if arm in self._arm_rows:
            self._arm_rows.move_to_end(arm)
            return None
        arm_row = self._arm_rows.popitem(last=False)[1] if self.is_full else len(self._arm_rows) + 1
        self._arm_rows[arm], self._latest = arm_row, None
        return arm_row

    def state(self, *, full: bool) -> State:
        return {"ids": list(self._arm_rows), "slots": list(self._arm_rows.values())}

    def restore(self, state: State) -> None:
        self._arm_rows = OrderedDict(zip(state["ids"], state["slots"], strict=True))
        self._latest = None
