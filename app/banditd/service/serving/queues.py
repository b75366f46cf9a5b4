"""Bounds the calls that wait, so that overload costs some calls their answer and not all of them their speed."""

from banditd.records.errors import Unavailable

# A heavy call holds more memory and takes longer, so this many times fewer of them may wait.
_HEAVY_CALL_PLACES = 8


class Queue:
    """A call holds a place for as long as it is inside `with queue`, or from `enter` to `leave`."""

    def __init__(self, places: int, what: str) -> None:
        self._free = places
        self._refusal = f"Too many {what} are waiting (max_queued_calls), so this one was not begun. Retry soon."

    def check_room(self) -> None:
        if not self._free:
            raise Unavailable(self._refusal, "overloaded")

    def enter(self) -> None:
        self.check_room()
        self._free -= 1

    def leave(self, *_: object) -> None:
        self._free += 1

    __enter__, __exit__ = enter, leave


class Queues:
    """They are apart, so that a flood of one kind of call does not shut out the others."""

    def __init__(self, places: int) -> None:
        self.decisions = Queue(places, "decisions")
        self.feedback = Queue(places, "rewards, activations and voids")
        self.heavy = Queue(max(places // _HEAVY_CALL_PLACES, 1), "batches and large calls")
