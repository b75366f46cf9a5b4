"""Keeps a decider's bandits and clock in step with the store."""

import asyncio
import time
from collections.abc import Iterable

from banditd.records.errors import BanditdError, Unavailable, quoted
from banditd.records.fields import DEFAULT_BANDIT
from banditd.service.bandits import Bandits, is_bandit_name, unknown_bandit
from banditd.service.outage import OutageLog
from banditd.service.served import ServedBandits
from banditd.store.base import PATIENCE_SECONDS, Store

_POLL_SECONDS = 0.08
_POLLS_A_SWEEP = 40


class Follower:
    def __init__(self, store: Store, bandits: Bandits) -> None:
        self._bandits = bandits
        self.served = ServedBandits(store)
        self.is_loaded = False
        self.outage = OutageLog("The decider")
        self._clock_offset = 0

    async def sync(self, *, active_only: bool) -> None:
        try:
            await asyncio.to_thread(self._sync, active_only)
        except Unavailable as error:
            self.outage.failed(error)
        else:
            self.outage.succeeded()
            self.is_loaded = True

    def _sync(self, active_only: bool) -> None:
        asked = time.time()
        states = self.served.refresh_all(active_only=active_only)
        if not active_only and DEFAULT_BANDIT not in states:
            self._bandits.create_missing({})
            self.served.refresh([DEFAULT_BANDIT])
        if states:
            self._clock_offset = min(state.now for state in states.values()) - int(asked * 1000)

    async def run(self) -> None:
        while True:
            for poll in range(_POLLS_A_SWEEP, 0, -1):
                await asyncio.sleep(_POLL_SECONDS)
                await self.sync(active_only=poll > 1 and self.is_loaded and not self.outage.is_down)

    def now(self) -> int:
        """The store's clock, nearly. The store itself judges deadlines."""
        return int(time.time() * 1000) + self._clock_offset

    async def look_for(self, names: Iterable[str]) -> None:
        """Another process may have just made or changed these bandits."""
        if (wanted := [name for name in names if is_bandit_name(name)]) and not self.outage.is_down:
            try:
                await asyncio.wait_for(asyncio.to_thread(self.served.refresh, wanted), PATIENCE_SECONDS)
            except (Unavailable, TimeoutError):
                return

    def missing(self, name: str) -> BanditdError:
        if is_bandit_name(name) and (self.outage.is_down or not self.is_loaded):
            return Unavailable(f"Bandit {quoted(name)} is not loaded, and the store cannot be asked. Retry soon.")
        return unknown_bandit(name)
