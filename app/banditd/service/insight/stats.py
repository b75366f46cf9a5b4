"""A bandit's counts."""

from banditd.records.fields import Record
from banditd.service.learning.status import Status
from banditd.store.base import BanditState


class Stats(Record):
    decisions: int
    refused: int
    """Well-formed requests for a decision that got an error. The count may be a second behind."""
    rewards: int
    """Accepted; duplicates do not count."""
    unmatched: int
    """Rewards for a unit that had no open decision."""
    learned: int
    """Outcomes that the model has trained on: one for each slot, and each imported row."""
    imported: int
    events: int
    """Those that the learner has read."""
    pending: int
    """Decisions that wait for a reward, for their window to close, or for the learner."""
    expired: int
    """Decisions whose window closed in a silence that is ignored."""
    unseen: int
    """Decisions that were voided, or deferred and never activated."""
    clipped: int
    """Rewards that were outside `reward_range`. Where several combine, it is their total that counts."""
    skipped: int
    """Outcomes that are not in the model: their log entry was unreadable, or an unsound model was undone."""
    mean_reward: float | None
    """Over the learned outcomes, after clipping."""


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
