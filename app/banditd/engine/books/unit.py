"""All that a bandit knows of one unit. It is stored as a showing is, and its size is bounded."""

from collections.abc import Mapping
from enum import IntEnum

import msgspec

from banditd.records.fields import ArmId

MOST_SHOWINGS, MOST_REWARD_IDS, MOST_BYTES = 1000, 200, 128 << 10
REWARD_ID_MS, HISTORY_MS = 7 * 86_400_000, 365 * 86_400_000
USE_BYTES, _MOST_USES, MOST_COUNTS = 6, 8192, 4000
MOST_REMEMBERED_ARMS, MOST_EVENT_IDS, EVENT_ID_BYTES = 200, 4000, 6


class Side(IntEnum):
    """Of the rollout."""

    NONE = 0
    POLICY = 1
    BASELINE = 2


class Repeat(IntEnum):
    """What a void would take back of a showing that has been repeated within its window."""

    NONE = 0
    SEPARATE = 1
    """The latest repeat alone, since it was deferred or the showing had been seen before it."""
    TAKEN_BACK = 2


class Assignment(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A draw that the unit keeps."""

    side: Side
    made: int
    arms: list[ArmId]
    propensities: list[float]
    model_version: int
    was_seen: bool = False
    """In a window that has closed."""


class OpenShowing(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """Enough of a showing to choose among them without reading each."""

    key: str
    deadline: int
    arms: list[str]
    seen: int
    side: Side = Side.NONE
    """Whose assignment it shows."""
    turn: int = 0
    """The transaction that made it the unit's newest. It is 0 until that has a number."""
    repeat: Repeat = Repeat.NONE
    above_zero: dict[str, int] | None = None
    """The slots in which each metric has come above 0."""
    counted: list[tuple[int, str, str, int]] | None = None
    """What it added to the unit's `counts`: a slot, the two keys, and the time."""
    has_doubts: bool = False
    """Some slots may count as seen only because another was rewarded, which an activation could still undo."""

    @property
    def seen_arms(self) -> list[str]:
        return [arm for slot, arm in enumerate(self.arms) if self.seen >> slot & 1]


class RewardId(msgspec.Struct, array_like=True, gc=False):
    time: int
    uses: list[bytes]
    """A digest for each metric, arm and slot that has come under it."""


class UnitRecord(msgspec.Struct, array_like=True, omit_defaults=True):
    assignments: list[Assignment] = []
    showings: list[OpenShowing] = []
    """Oldest first."""
    reward_ids: dict[bytes, RewardId] = {}
    """By digest, oldest first."""
    counts: dict[str, dict[str, list[int]]] = {}
    """For caps: the times of what was counted, by measure and then by group."""
    event_ids: bytes = b""
    """Their digests, oldest first."""
    event_time: int = 0
    """When the latest of those came. They last as a reward id does, or with its history."""
    active: int = 0
    """When it last had a decision or an event while the bandit kept history. 0 if it has no history."""
    liked: dict[str, int] = {}
    """Each arm's time, oldest first."""
    seen: dict[str, int] = {}
    """How often it has seen each arm, apart from its open showings. Oldest first."""
    kinds: tuple[int, ...] = ()
    """Of its latest context."""

    def like(self, arm: str, time: int) -> None:
        time = max(time, self.liked.pop(arm, 0))
        is_latest = not self.liked or time >= next(reversed(self.liked.values()))
        self.liked[arm] = time
        if not is_latest:
            self.liked = dict(sorted(self.liked.items(), key=lambda item: item[1]))
        self.keep_latest_arms(MOST_REMEMBERED_ARMS)

    def note_seen(self, times: Mapping[str, int]) -> None:
        for arm, count in times.items():
            self.seen[arm] = self.seen.pop(arm, 0) + count
        self.keep_latest_arms(MOST_REMEMBERED_ARMS)

    def keep_latest_arms(self, most: int) -> None:
        for arms in self.liked, self.seen:
            while len(arms) > most:
                del arms[next(iter(arms))]

    def remember_events(self, digests: bytes, now: int) -> None:
        self.event_ids = (self.event_ids + digests)[-MOST_EVENT_IDS * EVENT_ID_BYTES :]
        self.event_time = max(self.event_time, now)

    @property
    def stored(self) -> object:
        """Without the fields that only events and history fill, where those are empty."""
        if self.active or self.event_ids:
            return self
        return self.assignments, self.showings, self.reward_ids, self.counts

    def assignment(self, side: Side) -> Assignment | None:
        for assignment in self.assignments:
            if assignment.side == side:
                return assignment
        return None

    def showing_of(self, side: Side) -> OpenShowing | None:
        """The newest. An assignment has several open only where its repeats are counted."""
        for shown in reversed(self.showings):
            if shown.side == side:
                return shown
        return None

    def find(self, key: str) -> OpenShowing | None:
        return next((shown for shown in reversed(self.showings) if shown.key == key), None)

    def unassign(self, side: Side) -> None:
        if assignment := self.assignment(side):
            self.assignments.remove(assignment)
            for shown in self.showings:
                if shown.side == side:
                    shown.side = Side.NONE

    def has_seen(self, assignment: Assignment) -> bool:
        return assignment.was_seen or any(
            shown.seen for shown in reversed(self.showings) if shown.side == assignment.side
        )

    def add(self, shown: OpenShowing) -> None:
        self.showings.append(shown)
        self.drop_oldest(len(self.showings) - MOST_SHOWINGS)

    def drop_oldest(self, count: int) -> None:
        if count > 0:
            self._note_closed(self.showings[:count])
            del self.showings[:count]

    def close(self, key: str) -> None:
        if shown := self.find(key):
            self._note_closed([shown])
            self.showings.remove(shown)

    def uses_of(self, reward_id: bytes) -> list[bytes]:
        return known.uses if (known := self.reward_ids.get(reward_id)) else []

    def remember(self, reward_id: bytes, uses: list[bytes], now: int) -> None:
        known = self.reward_ids.pop(reward_id, None)
        self.reward_ids[reward_id] = RewardId(now, list(dict.fromkeys(known.uses + uses if known else uses)))
        count = sum([len(each.uses) for each in self.reward_ids.values()])
        while len(self.reward_ids) > MOST_REWARD_IDS or count > _MOST_USES:
            count -= len(self.reward_ids.pop(next(iter(self.reward_ids))).uses)

    def age(self, now: int) -> None:
        """Drops what has ended. An assignment stays, since how long it holds is a setting."""
        if closed := [shown for shown in self.showings if shown.deadline < now]:
            self._note_closed(closed)
            for shown in closed:
                self.uncount(shown, ~shown.seen)
            self.showings = [shown for shown in self.showings if shown.deadline >= now]
        if self.reward_ids:
            self.reward_ids = {id: each for id, each in self.reward_ids.items() if now < each.time + REWARD_ID_MS}
        if self.active and now >= self.active + HISTORY_MS:
            self.active, self.liked, self.seen, self.kinds = 0, {}, {}, ()

    def uncount(self, shown: OpenShowing, slots: int) -> None:
        for slot, measure, group, time in shown.counted or ():
            if slots >> slot & 1 and time in (times := self.counts.get(measure, {}).get(group, [])):
                times.remove(time)

    def drop_counts(self, before: Mapping[str, float], most: int = MOST_COUNTS) -> None:
        """Keeps the latest `most`. `before` has a time for each measure that is kept."""
        times = sorted(time for groups in self.counts.values() for own in groups.values() for time in own)
        oldest = times[-most - 1] + 1 if len(times) > most else 0
        self.counts = {
            measure: {
                group: kept
                for group, own in groups.items()
                if (kept := [t for t in own if t >= max(oldest, before[measure])])
            }
            for measure, groups in self.counts.items()
            if measure in before
        }

    def _note_closed(self, closed: list[OpenShowing]) -> None:
        for shown in closed:
            if self.active:
                self.note_seen(dict.fromkeys(shown.seen_arms, 1))
            if shown.seen and (assignment := self.assignment(shown.side)):
                assignment.was_seen = True

    @property
    def expires(self) -> int:
        """0 if it holds nothing. The store adds the time for which assignments hold."""
        times = [each.made for each in self.assignments] + [shown.deadline for shown in self.showings]
        times += [each.time + REWARD_ID_MS for each in self.reward_ids.values()]
        times += [own[-1] for groups in self.counts.values() for own in groups.values() if own]
        # The year is not left to the store, so that turning history off for a while loses none.
        times += [self.active and self.active + HISTORY_MS, self.event_time and self.event_time + REWARD_ID_MS]
        return max(times)
