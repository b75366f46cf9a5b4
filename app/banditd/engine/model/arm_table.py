from collections import OrderedDict
from itertools import repeat

from banditd.policies.base import NEW_ARM
from banditd.records.state import State, Stateful


class ArmTable(Stateful):
    """The slot of each arm that has a model of its own. When full, the stalest arm gives up its slot."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._slots: OrderedDict[str, int] = OrderedDict()  # Stalest first.

    def find(self, ids: tuple[str, ...]) -> list[int]:
        return list(map(self._slots.get, ids, repeat(NEW_ARM)))

    def touch(self, arm: str) -> int | None:
        """Note an outcome for the arm. Returns the slot that it was given, if it had none."""
        if arm in self._slots:
            self._slots.move_to_end(arm)
            return None
        full = len(self._slots) == self.capacity
        slot = self._slots.popitem(last=False)[1] if full else len(self._slots) + 1
        self._slots[arm] = slot
        return slot

    def state(self, *, full: bool) -> State:
        return {"ids": list(self._slots), "slots": list(self._slots.values())}

    def restore(self, state: State) -> None:
        self._slots = OrderedDict(zip(state["ids"], state["slots"], strict=True))
