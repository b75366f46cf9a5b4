"""A bandit's counts."""

from banditd.records.fields import Record
from banditd.service.learning.status import Status
from banditd.store.base import BanditState


class Stats(Record):
    """A bandit's counts, since it was created or reset. A slate is one decision, but each of its slots is an
    outcome."""

    decisions: int
    """Logged decisions. A sticky arm's later showings count too."""
    refused: int
    """Requests for a decision that got an error, such as `no_arms`. Those that were malformed, or turned away for their
    key or under overload, do not count. It may be a second behind."""
    rewards: int
    """Accepted rewards. Duplicates do not count."""
    unmatched: int
    """Rewards for a unit that had no open decision."""
    learned: int
    """Outcomes that the model has trained on: one for each slot, and each imported row."""
    imported: int
    """Imported rows that the learner has reached."""
    events: int
    """Events that the learner has read."""
    pending: int
    """Slots that wait for a reward, for their window to close, or for the learner."""
    expired: int
    """Slots that got no reward, where `on_silence` is `"ignore"`."""
    unseen: int
    """Slots that were voided, or deferred and never activated."""
    clipped: int
    """Rewards that were outside `reward_range`. Under `sum` or `max`, it is the combined reward that counts."""
    skipped: int
    """Outcomes that are not in the model: their log entry was unreadable, or training gave NaN or infinity and was
    undone."""
    mean_reward: float | None
    """The mean over the learned outcomes, after clipping. It is null before the first."""


def stats_of(state: BanditState, status: Status) -> Stats:
    arrived = state.decisions + status.further_slots + status.imported
    return Stats(
        decisions=state.decisions,
        refused=state.refused,
        rewards=state.rewards,
        unmatched=state.unmatched,
        learned=status.learned,
        imported=status.imported,
        events=status.events,
        pending=arrived - status.learned - status.expired - status.unseen - status.skipped,
        expired=status.expired,
        unseen=status.unseen,
        clipped=state.clipped + status.clipped,
        skipped=status.skipped,
        mean_reward=status.reward_sum / status.learned if status.learned else None,
    )
