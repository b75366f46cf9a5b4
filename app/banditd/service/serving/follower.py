"""Keeps a decider's bandits and clock in step with the store."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

from banditd.records.errors import BanditdError, Unavailable, quoted
from banditd.records.fields import DEFAULT_BANDIT
from banditd.service.admin.bandits import Bandits, is_bandit_name, unknown_bandit
from banditd.service.outage import OutageLog
from banditd.service.refusals import add_refusals
from banditd.service.serving.served import ServedBandits
from banditd.service.serving.writer import finished
from banditd.store.base import PATIENCE_SECONDS
from banditd.store.protocols import Store

_POLL_SECONDS = 0.08
_POLLS_A_SWEEP = 40
_REFUSALS_SECONDS = 1.0


class Follower:
    def __init__(self, store: Store, bandits: Bandits) -> None:
        self._store, self._bandits = store, bandits
        self.served = ServedBandits(store, bandits.catalogues)
        self.is_loaded = False
        self.outage = OutageLog("The decider")
        self._is_cut_off = False  # An outage of the whole store, and not of one node.
        self._clock_offset = 0
        self._lookups: dict[str, asyncio.Task[bool]] = {}
        self.refusals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By bandit and error code, those that the store has yet to hear of."""
        self._refusals_due = 0.0

    async def sync(self, *, active_only: bool) -> None:
        try:
            failure = await asyncio.to_thread(self._sync, active_only)
        except Exception as error:  # Any that ended this task would leave the decider on old models for good.
            self.outage.failed(error)
            self._is_cut_off = True
            self.served.withhold_budgets(self.now())
            return
        self.is_loaded, self._is_cut_off = True, False
        if failure:
            self.outage.failed(failure)
        else:
            self.outage.succeeded()
        if self.refusals and not (active_only and time.monotonic() < self._refusals_due):
            await self._store_refusals()

    async def _store_refusals(self) -> None:
        refusals, self.refusals = self.refusals, defaultdict(Counter)
        self._refusals_due = time.monotonic() + _REFUSALS_SECONDS
        try:
            for name, causes in refusals.items():
                await asyncio.to_thread(add_refusals, self._store, name, causes)
        except Exception as error:  # As in `sync`.
            self.outage.failed(error)

    def _sync(self, active_only: bool) -> Unavailable | None:
        """Returns the error of a node that is down, if the rest of the store is not."""
        asked = time.time()
        states, failures = self.served.refresh_all(active_only=active_only)
        if not active_only and DEFAULT_BANDIT not in states and not failures:
            self._bandits.create_missing({})
            self.served.refresh([DEFAULT_BANDIT])
        if states:
            self._clock_offset = min(state.now - state.clock.lead for state in states.values()) - int(asked * 1000)
        return next(iter(failures.values()), None)

    async def run(self) -> None:
        while True:
            for poll in range(_POLLS_A_SWEEP, 0, -1):
                await asyncio.sleep(_POLL_SECONDS)
                await self.sync(active_only=poll > 1 and self.is_loaded and not self.outage.is_down)

    def now(self) -> int:
        """The clock of the store's machine, nearly. The store itself judges deadlines."""
        return int(time.time() * 1000) + self._clock_offset

    async def look_for(self, names: Iterable[str], deadline: float) -> bool:
        """Another process may have just made or changed these. Says whether the store answered in time."""
        wanted = set(filter(is_bandit_name, names))
        if wanted and self._is_cut_off:
            return False
        if fresh := wanted - self._lookups.keys():
            self._lookups.update(dict.fromkeys(fresh, asyncio.create_task(self._look_up(list(fresh)))))
        for lookup in {self._lookups[name] for name in wanted}:
            if not (await finished(lookup, deadline) and lookup.result()):
                return False
        return True

    async def _look_up(self, names: list[str]) -> bool:
        try:
            await asyncio.to_thread(self.served.refresh, names)
        except Unavailable:
            return False
        finally:
            for name in names:
                del self._lookups[name]
        return True

    async def missing(self, names: Iterable[str]) -> dict[str, BanditdError]:
        """Why each of these bandits cannot be served, for those that cannot."""
        if not (unknown := {name for name in names if not self.served.get(name)}):
            return {}
        answered = await self.look_for(unknown, time.monotonic() + PATIENCE_SECONDS)
        return {
            name: unknown_bandit(name)
            if answered or not is_bandit_name(name)
            else Unavailable(f"Bandit {quoted(name)} is not loaded, and the store has not answered. Retry soon.")
            for name in unknown
            if not self.served.get(name)
        }
