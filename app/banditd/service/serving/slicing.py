"""Cuts heavy work into slices, between which the event loop answers other callers.

Work is estimated from a request's size, in units of about a microsecond. The clock plays no part, so a seeded server
cuts the same requests in the same places, and draws the same arms.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

import msgspec

from banditd.engine.books.order import Order
from banditd.engine.catalogue.offering import shortlist_size
from banditd.engine.deciding.descriptions import size_of
from banditd.records.events import MAX_SLOTS
from banditd.service.serving.served import Served

Item = TypeVar("Item")

LIGHT_WORK = 1000
"""A call with no more than this is done in one go, together with others."""
SLICE_WORK = 6000
_REQUEST_WORK, _ARM_WORK, _TEXT_WORK = 30, 2, 5
_HISTORY_WORK = 300
_BYTES_A_UNIT, _SEARCHED_ARMS_A_UNIT = 16, 100
# About as many as a light call needs, from its socket to its answer.
_LOOP_TURNS_A_PAUSE = 6


def work_to_read(text: bytes | msgspec.Raw) -> int:
    return _TEXT_WORK + len(text) // _BYTES_A_UNIT


def work_to_decide(order: Order, served: Served | None) -> int:
    request = order.request
    size, arms, searching = len(order.context), len(request.arms or ()), 0
    if request.arms is not None:
        size += sum(map(size_of, request.arms))
    if served and (listed := len(served.catalogue)):
        if request.arms is None:
            arms = shortlist_size(served.config, served.catalogue, request.slots)
            searching = LIGHT_WORK + listed // _SEARCHED_ARMS_A_UNIT if arms < listed else 0
        size += min(arms, listed) * served.catalogue.mean_size
    if served and served.config.history:
        searching += _HISTORY_WORK
    slots, named = min(request.slots, MAX_SLOTS) if request.slots else 1, 0
    if request.exclude or request.without or request.where:
        named = sum(map(len, (*(request.exclude or ()), request.without or (), *(request.where or {}).values())))
    return _REQUEST_WORK + searching + slots * (_ARM_WORK * arms + size // _BYTES_A_UNIT) + named


class Slicer:
    def __init__(self) -> None:
        self._pausing = asyncio.Lock()

    async def pause(self) -> None:
        """Heavy calls take turns, so a light one waits for one slice however many of them there are."""
        async with self._pausing:
            for _ in range(_LOOP_TURNS_A_PAUSE):
                await asyncio.sleep(0)

    async def slices(self, items: Iterable[Item], work_of: Callable[[Item], int]) -> AsyncIterator[list[Item]]:
        """Each comes after a pause. An item that is more than a slice's work comes alone."""
        taken: list[Item] = []
        total = 0
        for item in items:
            work = work_of(item)
            if taken and total + work > SLICE_WORK:
                await self.pause()
                yield taken
                taken, total = [], 0
            taken.append(item)
            total += work
        if taken:
            await self.pause()
            yield taken
