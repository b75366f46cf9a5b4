"""What the estimates mean, in words."""

from banditd.offline.evaluation.batches import SLATE_WINDOW
from banditd.offline.evaluation.run import Result
from banditd.offline.logs.survey import Survey

NOT_ENOUGH = "not enough data"
_FEWEST_EFFECTIVE_ROWS = 30
_RARE_REWARD = 0.1
# A difference counts as none if it is surely under this share of what the log earned above its lowest reward.
_NEGLIGIBLE = 0.05
_NOTABLE_SHARE = 0.01


def figure(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e15 else f"{value:{sign}.4g}"


def verdict(result: Result, found: Survey) -> tuple[str, str]:
    """How the policy compares with the one that wrote the log, and why."""
    sums = result.sums
    gain, effective = sums.gain(), min(sums.effective_sample_size, sums.decisions)
    if result.as_logged == sums.rows:
        return NOT_ENOUGH, "The arm is never on offer in this log. Check its spelling."
    if found.lowest == found.highest:
        return NOT_ENOUGH, f"Every reward in the log is {figure(found.lowest)}."
    worth = f"For this policy the log's {sums.rows:,} rows are worth about {effective:,.0f}"
    if effective < _FEWEST_EFFECTIVE_ROWS:
        return NOT_ENOUGH, f"{worth}."
    difference = f"Its reward differs from the log's by {figure(gain.low, '+')} to {figure(gain.high, '+')} a row."
    if gain.low > 0 or gain.high < 0:
        return "better than the log" if gain.low > 0 else "worse than the log", difference
    if max(-gain.low, gain.high) <= _NEGLIGIBLE * (sums.observed().value - found.lowest):
        return "about the same as the log", difference
    if found.above_lowest < _RARE_REWARD * found.rows:
        worth += f", and in the whole log only {found.above_lowest:,} earned more than {figure(found.lowest)}"
    return NOT_ENOUGH, f"It could be better or worse. {difference} {worth}."


def warnings(result: Result) -> list[str]:
    sums, found = result.sums, []
    if (share := sums.unsupported()) >= _NOTABLE_SHARE:
        found.append(
            f"The log never tried about {share:.0%} of what this policy would do, or too rarely to show. The "
            "estimates cannot know what that earns, and the intervals allow for any reward there."
        )
    if (weight := sums.mean_weight()).low > 1 + _NOTABLE_SHARE:
        found.append(
            f"The mean weight is {figure(weight.value)}, and true propensities would make it about 1. Check that "
            "they are those of the logged arms, and that each row lists all the arms that were on offer."
        )
    if result.as_logged:
        found.append(f"The arm is not on offer in {result.as_logged:,} rows. They count with the log's own choice.")
    return found


def assumptions(found: Survey) -> list[str]:
    if found.has_slates:
        return [
            "Slates: each slot is judged given the logged slots before it, since its propensity is conditional on "
            "them. The estimate is the reward of a slot had the policy filled that one alone, not that of a whole "
            "slate of its own. Rows of one decision are not independent, so the intervals count them as one, if "
            f"they lie within {SLATE_WINDOW:,} decisions of each other in time."
        ]
    if found.has_slots:
        return [
            "Positions: each propensity is taken as marginal, the arm's chance in that position whatever the others "
            "show, and a reward as depending on its own position's arm alone. Nothing tells which rows shared a "
            "page, so they count as independent; if their rewards go together, the intervals are too narrow."
        ]
    return []
