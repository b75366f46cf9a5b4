"""How much of a log may be trimmed. Retention counts from when an outcome settled, not from its decision."""

Milestone = tuple[int, int]
"""A time of the log, and the position before which everything had settled by then."""

# Milestones are thinned to gaps of this share of their age, so an outcome is kept at most that much too long.
_GAP_SHARE = 1 / 16


def with_milestone(milestones: list[Milestone], latest: Milestone) -> list[Milestone]:
    """Oldest first. Their number grows with the logarithm of the time that they span."""
    kept = [latest]
    for at in reversed(range(len(milestones))):
        time, position = milestones[at]
        # Of two with one position, the earlier says more.
        if position >= kept[-1][1]:
            kept[-1] = (min(time, kept[-1][0]), kept[-1][1])
        elif at == 0 or kept[-1][0] - milestones[at - 1][0] > _GAP_SHARE * (latest[0] - milestones[at - 1][0]):
            kept.append((time, position))
    return kept[::-1]


def settled_before(milestones: list[Milestone], time: int) -> int | None:
    """The position before which everything had settled by this time, if a milestone is that old."""
    return max((position for at, position in milestones if at <= time), default=None)
