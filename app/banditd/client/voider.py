"""Voids decisions that may have been logged, but whose answer never reached the caller."""

import asyncio
import logging

from banditd.client.errors import ServiceError, Unreachable
from banditd.client.link import Link

log = logging.getLogger("banditd.client")

_PAUSES = (0, 0.25, 1, 2, 4, 8, 16)
_MOST_WAITING = 1000
_MOST_AT_ONCE = 4


class Voider:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        # Leaves the connections to the caller's own requests.
        self._turn = asyncio.Semaphore(_MOST_AT_ONCE)

    def add(self, bandit: str, decision_id: str) -> None:
        key = bandit, decision_id
        if key not in self._tasks and len(self._tasks) < _MOST_WAITING:
            self._tasks[key] = asyncio.create_task(self._void(bandit, decision_id))

    def discard(self, bandit: str, decision_id: str) -> None:
        if task := self._tasks.pop((bandit, decision_id), None):
            task.cancel()

    async def close(self) -> None:
        """Gives those that are waiting one timeout more."""
        if tasks := list(self._tasks.values()):
            await asyncio.wait(tasks, timeout=self._link.timeout)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _void(self, bandit: str, decision_id: str) -> None:
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            try:
                async with self._turn:
                    await self._link.post("/void", {"bandit": bandit, "decision_id": decision_id}, dict)
                break
            except ServiceError as error:
                log.debug("Could not void %s: %s", decision_id, error)
                # A void can overtake its decision, which is then still unknown.
                if not (isinstance(error, Unreachable) or error.code == "unknown_decision"):
                    break
        self._tasks.pop((bandit, decision_id), None)
