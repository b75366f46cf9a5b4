"""Which column of a table is what."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from banditd.offline.tables.batch import Batch, folded, listed
from banditd.records.errors import Invalid, quoted

UNIFORM = "uniform"
BLANK_REWARD_ADVICE = "Say what a blank is worth with --blank-reward, as in --blank-reward 0 if it means no click"


class Columns(NamedTuple):
    """The flags that describe a table."""

    arm: str = "arm"
    reward: str = "reward"
    propensity: str | None = None
    """A column, a constant or `UNIFORM`. None for the column `propensity`, if there is one."""
    position: str | None = None
    arms: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    decimal: str | None = None
    numeric: Sequence[str] = ()
    blank_reward: float | None = None
    unit: str | None = None

    def spelled_as_in(self, batch: Batch) -> Self:
        propensity = self.propensity or ("propensity" if _has(batch, "propensity") else None)
        overruled = []
        if self.stated_propensity(batch):
            # As context, logged propensities would give away the arm.
            propensity, overruled = None, ["propensity"] if _has(batch, "propensity") else []
        found = self._replace(
            arm=batch.column_named(self.arm),
            reward=batch.column_named(self.reward),
            propensity=propensity and batch.column_named(propensity),
            position=self.position and batch.column_named(self.position),
            arms=self.arms and batch.column_named(self.arms),
            unit=self.unit and batch.column_named(self.unit),
            ignore=matching_columns(batch, [*self.ignore, *overruled]),
            categorical=matching_columns(batch, self.categorical),
            numeric=matching_columns(batch, self.numeric),
        )
        if twice := next((name for name in found.roles if found.roles.count(name) > 1), None):
            raise Invalid(f"Two flags name the column {quoted(twice)}. Give each a column of its own.")
        return found

    @property
    def roles(self) -> list[str]:
        return [name for name in (self.arm, self.reward, self.propensity, self.position, self.arms, self.unit) if name]

    def listed_arms(self, batch: Batch) -> list[str]:
        """The arms of every row, where `arms` lists them instead of naming a column."""
        if not self.arms or "," not in self.arms or _has(batch, self.arms):
            return []
        return [arm.strip() for arm in self.arms.split(",")]

    def stated_propensity(self, batch: Batch) -> float | str | None:
        """The constant or `UNIFORM`, where `propensity` gives that instead of naming a column."""
        if not self.propensity or _has(batch, self.propensity):
            return None
        if stated := constant_propensity(self.propensity):
            return stated
        raise Invalid(
            f"{batch.path} has no column {quoted(self.propensity)}. Its columns are "
            f"{listed(batch.cells.column_names)}. --propensity also takes a constant such as 0.5, or `{UNIFORM}`.",
            "bad_table",
        )


def constant_propensity(flag: str | None) -> float | str | None:
    """A number or `UNIFORM`, or None if the flag can only be a column's name."""
    if flag and folded(flag) == UNIFORM:
        return UNIFORM
    try:
        chance = float((flag or "").replace(",", "."))
    except ValueError:
        return None
    if not 0 < chance <= 1:
        raise Invalid(f"A constant --propensity is a chance, above 0 and at most 1, not {quoted(flag)}.")
    return chance


def propensity_among(arms: int, stated: float | str | None) -> float | None:
    # An empty offer is refused later, with its line.
    return 1 / max(arms, 1) if isinstance(stated, str) else stated


def propensity_note(stated: float | str) -> str:
    return f"Propensity, in every row: {'1 / the arms on offer' if stated == UNIFORM else stated}"


def _has(batch: Batch, name: str) -> bool:
    return folded(name) in map(folded, batch.cells.column_names)


def matching_columns(batch: Batch, wanted: Sequence[str]) -> list[str]:
    """Each of `wanted` is a name, a pattern such as `user_*`, or several of these with commas between."""
    names = []
    for text in wanted:
        for part in [text] if _has(batch, text) else map(str.strip, text.split(",")):
            matches = [name for name in batch.cells.column_names if "*" in part and fnmatchcase(name, part)]
            names += matches or [batch.column_named(part)]
    return names
