"""Puts events in the order that costs the server least, gives each an id, and writes them as JSON."""

from collections.abc import Iterator
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.events.table import TEXT, Events
from banditd.records.errors import quoted

# The server remembers 4,000 event ids for a unit. The rest is room for live events between two imports.
MOST_OF_A_UNIT = 3000
_GROUPED = r"^[1-9]\d{0,2}([,.'\pZ]\d{3})+$"


class Requests:
    """Each unit's latest events, side by side, the oldest first.

    An event's id is its time, whether it is a like, and its number among the rows that have the same unit, arm, time
    and liking. So it is the same in a later export that has more rows, or has them in another order.
    """

    def __init__(self, bandit: str, events: Events) -> None:
        self._bandit, self._events = bandit, events
        self._units, self._arms = _as_json(events.units.dictionary), _as_json(events.arms.dictionary)
        moments = events.units.indices.to_numpy().astype(np.int64) << 32
        if events.times is not None:
            moments |= events.times
        rows = _sorting(moments)
        kinds = 2 * events.arms.indices.to_numpy() + (events.rewards > 0)
        numbers = _occurrences(moments[rows], kinds[rows])
        self._sizes = np.bincount(events.units.indices.to_numpy())
        is_recent = np.repeat(self._sizes.cumsum(), self._sizes) - np.arange(len(rows)) <= MOST_OF_A_UNIT
        self._rows, self._numbers = rows[is_recent], numbers[is_recent]

    def __len__(self) -> int:
        return len(self._rows)

    def notes(self) -> Iterator[str]:
        units = self._events.units.dictionary
        yield f"Units: {len(units):,}. Arms: {len(self._arms):,}."
        if grouped := units.filter(pc.match_substring_regex(units, _GROUPED)):
            yield (
                f"Units such as {quoted(grouped[0].as_py())} are taken as written. "
                "If a spreadsheet put in the separators, export the column as text."
            )
        stands_out = (self._sizes == self._sizes.max()).sum() == 1 and self._sizes.max() > 1
        largest = units[self._sizes.argmax()].as_py()
        if left_out := len(self._events.rewards) - len(self):
            yield f"Only a unit's latest {MOST_OF_A_UNIT:,} rows are sent, which leaves out {left_out:,}."
        if left_out or (largest.casefold() in ("0", "-1", "guest", "anonymous") and stands_out):
            yield (
                f"The unit {quoted(largest)} has the most rows, {self._sizes.max():,}. "
                "If it stands for all guests, name it with --guest."
            )

    def groups(self, size: int) -> Iterator[pa.Array]:
        """The JSON of whole units: at most `size` events, unless one unit has more."""
        ends, cuts = np.minimum(self._sizes, MOST_OF_A_UNIT).cumsum(), [0]
        while cuts[-1] < len(self):
            first, past = np.searchsorted(ends, [cuts[-1], cuts[-1] + size], "right")
            cuts.append(int(ends[max(first, past - 1)]))
        for start, end in pairwise(cuts):
            yield self._written(self._rows[start:end], self._numbers[start:end])

    def _written(self, rows: np.ndarray, numbers: np.ndarray) -> pa.Array:
        events, rewards = self._events, self._events.rewards[rows]
        parts = [f'{{"bandit":"{self._bandit}","unit":', self._units.take(events.units.indices.take(rows))]
        parts += [',"arm":', self._arms.take(events.arms.indices.take(rows)), ',"reward":', rewards]
        if events.times is not None:
            times = pa.array(events.times[rows].astype("datetime64[s]")).cast(TEXT)
            parts += [',"time":"', pc.binary_replace_slice(times, 10, 11, "T"), 'Z"']
        if events.contexts is not None:
            parts += [',"context":{', events.contexts.take(rows), "}"]
        stamps = "" if events.stamps is None else events.stamps[rows]
        parts += [',"event_id":"', stamps, pc.if_else(rewards > 0, "+", "-"), numbers, '"}']
        columns = (pa.scalar(part, TEXT) if isinstance(part, str) else pc.cast(part, TEXT) for part in parts)
        return pc.binary_join_element_wise(*columns, pa.scalar("", TEXT))


def _as_json(ids: pa.Array) -> pa.Array:
    return pa.array(map(msgspec.json.encode, ids.to_pylist()), TEXT, size=len(ids))


def _sorting(keys: np.ndarray) -> np.ndarray:
    """Equal keys keep their order."""
    return np.asarray(pc.sort_indices(keys), np.uint32)


def _occurrences(moments: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """For each row, how many before it have its moment and its kind. `moments` is sorted."""
    keys = _starts_run(moments).cumsum() << 32 | kinds
    order, places = _sorting(keys), np.arange(len(keys), dtype=np.uint32)
    numbers = np.empty_like(places)
    numbers[order] = places - np.maximum.accumulate(places * _starts_run(keys[order]))
    return numbers


def _starts_run(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])
