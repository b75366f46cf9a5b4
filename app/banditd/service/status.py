import msgspec

from banditd.store.base import BanditState


class Status(msgspec.Struct):
    """What a learner tells everyone else about a bandit. Times are on the store's clock."""

    format: int = 1
    position: int = 0
    time: int = 0
    """Of the entry at `position`."""
    model_version: int = 0
    model_time: int = 0
    """When the serving model was published; 0 if none has been."""
    learned: int = 0
    imported: int = 0
    further_slots: int = 0
    expired: int = 0
    unseen: int = 0
    skipped: int = 0
    reward_sum: float = 0.0
    rollbacks: int = 0
    committee: dict[str, float] = {}
    wake_at: int | None = None
    """When a learner is next needed if no event comes: to close a window, or to trim."""
    error: str | None = None
    """Why learning has stopped."""


_decode = msgspec.json.Decoder(Status).decode


def status_of(state: BanditState) -> Status:
    # Fields are only ever added, so a status from a later release still reads.
    return _decode(state.status) if state.status else Status(position=state.generation - 1)
