"""Which column of a table is what."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo
from typing import NamedTuple, Self

from banditd.offline.tables.batch import Batch, folded, listed
from banditd.offline.tables.features import Kinds
from banditd.records.errors import Invalid, quoted

UNIFORM = "uniform"
BLANK_REWARD_ADVICE = "Say what a blank is worth with --blank-reward, as in --blank-reward 0 if it means no click"

Stated = float | str | dict[str, float]
"""A constant propensity, `UNIFORM`, or each arm's share."""


class Columns(NamedTuple):
    """The flags that describe a table."""

    arm: str = "arm"
    reward: str = "reward"
    propensity: str | None = None
    """A column, or what `constant_propensity` reads. None for the column `propensity`, if there is one."""
    position: str | None = None
    arms: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    decimal: str | None = None
    numeric: Sequence[str] = ()
    blank_reward: float | None = None
    unit: str | None = None
    lists: Sequence[str] = ()
    time: str | None = None
    zone: tzinfo | None = None
    date_order: str | None = None

    @property
    def kinds(self) -> Kinds:
        return Kinds(self.categorical, self.numeric, self.lists, self.decimal)

    def spelled_as_in(self, batch: Batch) -> Self:
        propensity = self.propensity or ("propensity" if batch.has("propensity") else None)
        overruled = []
        if self.stated_propensity(batch):
            # As context, logged propensities would give away the arm.
            propensity, overruled = None, ["propensity"] if batch.has("propensity") else []
        found = self._replace(
            arm=batch.column_named(self.arm),
            reward=batch.column_named(self.reward),
            propensity=propensity and batch.column_named(propensity),
            position=self.position and batch.column_named(self.position),
            arms=self.arms and batch.column_named(self.arms),
            unit=self.unit and batch.column_named(self.unit),
            time=self.time and batch.column_named(self.time),
            ignore=batch.columns_matching([*self.ignore, *overruled]),
            **self.kinds.spelled_as_in(batch)._asdict(),
        )
        if twice := next((name for name in found.roles if found.roles.count(name) > 1), None):
            raise Invalid(f"Two flags name the column {quoted(twice)}. Give each a column of its own.")
        return found

    @property
    def roles(self) -> list[str]:
        named = self.arm, self.reward, self.propensity, self.position, self.arms, self.unit, self.time
        return [name for name in named if name]

    def listed_arms(self, batch: Batch) -> list[str]:
        """The arms of every row, where `arms` lists them instead of naming a column."""
        if not self.arms or "," not in self.arms or batch.has(self.arms):
            return []
        return [arm.strip() for arm in self.arms.split(",")]

    def stated_propensity(self, batch: Batch) -> Stated | None:
        """None where `propensity` names a column."""
        if not self.propensity or batch.has(self.propensity):
            return None
        if stated := constant_propensity(self.propensity):
            return stated
        raise Invalid(
            f"{batch.path} has no column {quoted(self.propensity)}. Its columns are "
            f"{listed(batch.cells.column_names)}. --propensity also takes a constant such as 0.5, `{UNIFORM}`, "
            "or a split such as old=0.9,new=0.1.",
            "bad_table",
        )


def constant_propensity(flag: str | None) -> Stated | None:
    """None if the flag can only be a column's name."""
    if flag and folded(flag) == UNIFORM:
        return UNIFORM
    if flag and "=" in flag:
        return _shares(flag)
    try:
        chance = float((flag or "").replace(",", "."))
    except ValueError:
        return None
    if not 0 < chance <= 1:
        raise Invalid(f"A constant --propensity is a chance, above 0 and at most 1, not {quoted(flag)}.")
    return chance


def _shares(flag: str) -> dict[str, float]:
    parts = [part.rpartition("=") for part in flag.split(",")]
    with suppress(ValueError):
        shares = {arm.strip(): float(share.strip().removesuffix("%")) for arm, _, share in parts}
        total = sum(shares.values())
        is_whole = any(math.isclose(total, whole, rel_tol=0.02) for whole in (1, 100))
        if is_whole and len(shares) == len(parts) and all(shares) and min(shares.values()) > 0:
            return {arm: share / total for arm, share in shares.items()}
    raise Invalid(
        f"A split names each arm once, with shares that add up to 1 or 100, as in --propensity old=0.9,new=0.1. "
        f"{quoted(flag)} does not."
    )
