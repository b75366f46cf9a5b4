"""A bandit as GET /bandits/{name} shows it."""

from banditd.records.config import BanditConfig
from banditd.records.fields import Record
from banditd.service.status import status_of
from banditd.store.base import BanditState


class Stats(Record):
    decisions: int
    rewards: int
    """Accepted; duplicates do not count."""
    learned: int
    """Outcomes that the model has trained on: one for each slot, and each imported row."""
    imported: int
    pending: int
    """Decisions that wait for a reward, for their window to close, or for the learner."""
    expired: int
    """Decisions whose window closed in a silence that is ignored."""
    unseen: int
    """Decisions that were voided, or deferred and never activated."""
    late: int
    """Rewards refused because their window had closed."""
    clipped: int
    """Rewards that were outside `reward_range`."""
    skipped: int
    """Outcomes that are not in the model: their log entry was unreadable, or an unsound model was undone."""
    mean_reward: float | None
    """Over the learned outcomes, after clipping."""


class BanditView(BanditConfig):
    name: str
    model_version: int
    stats: Stats
    committee: dict[str, float]
    """Each member's share of the say, where the policy is a committee."""
    learner_error: str | None
    """Why learning has stopped, if it has."""


def describe(state: BanditState) -> BanditView:
    status = status_of(state)
    arrived = state.decisions + status.further_slots + status.imported
    stats = Stats(
        decisions=state.decisions,
        rewards=state.rewards,
        learned=status.learned,
        imported=status.imported,
        pending=arrived - status.learned - status.expired - status.unseen - status.skipped,
        expired=status.expired,
        unseen=status.unseen,
        late=state.late,
        clipped=state.clipped,
        skipped=status.skipped,
        mean_reward=status.reward_sum / status.learned if status.learned else None,
    )
    return BanditView(
        **dict(BanditConfig.from_json(state.config)),
        name=state.name,
        model_version=status.model_version,
        stats=stats,
        committee=status.committee,
        learner_error=status.error,
    )
