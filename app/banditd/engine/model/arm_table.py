from collections import OrderedDict
from itertools import repeat

from banditd.policies.base import NEW_ARM
from banditd.records.state import State, Stateful


class ArmTable(Stateful):
    """Which row of the weights each arm has. When all are taken, the arm longest without an outcome loses its row."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._arm_rows: OrderedDict[str, int] = OrderedDict()  # Longest without an outcome first.

    @property
    def is_full(self) -> bool:
        return len(self._arm_rows) == self.capacity

    def find(self, ids: tuple[str, ...]) -> list[int]:
        return list(map(self._arm_rows.get, ids, repeat(NEW_ARM)))

    def ids_by_row(self) -> dict[int, str]:
        return {arm_row: arm for arm, arm_row in self._arm_rows.items()}

    def touch(self, arm: str) -> int | None:
        """Note an outcome for the arm. Returns the arm row that it was given, if it had none."""
        if arm in self._arm_rows:
            self._arm_rows.move_to_end(arm)
            return None
        arm_row = self._arm_rows.popitem(last=False)[1] if self.is_full else len(self._arm_rows) + 1
        self._arm_rows[arm] = arm_row
        return arm_row

    def state(self, *, full: bool) -> State:
        return {"ids": list(self._arm_rows), "slots": list(self._arm_rows.values())}

    def restore(self, state: State) -> None:
        self._arm_rows = OrderedDict(zip(state["ids"], state["slots"], strict=True))
