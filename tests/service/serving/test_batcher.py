import asyncio
from types import SimpleNamespace

import pytest

from banditd.service.serving import batcher
from banditd.service.serving.batcher import Batcher, rows_by

PACE = 5


class Doubler:
    """Handles a batch once `may_finish` is set, and fails on one that holds None."""

    def __init__(self):
        self.batches, self.arrivals = [], []
        self.started, self.may_finish = asyncio.Event(), asyncio.Event()
        self.may_finish.set()
        self.submit = Batcher(self._handle, PACE).submit

    async def _handle(self, items, since):
        self.batches.append(items)
        self.arrivals.append(since)
        self.started.set()
        await self.may_finish.wait()
        return [2 * item for item in items]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The batcher's clock, which its own sleeps move forward at once."""
    clock = SimpleNamespace(now=100)

    async def sleep(seconds):
        await asyncio.sleep(0)
        clock.now += max(seconds, 0)

    monkeypatch.setattr(batcher, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(batcher, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    return clock


@pytest.mark.anyio
async def test_callers_that_arrive_together_share_a_batch_and_get_their_own_results():
    doubler = Doubler()
    assert await asyncio.gather(*map(doubler.submit, ([1, 2], [], [3]))) == [[2, 4], [], [6]]
    assert doubler.batches == [[1, 2, 3]]


@pytest.mark.anyio
async def test_what_arrives_during_a_batch_makes_the_next_and_is_dated_by_its_first_caller(clock):
    doubler = Doubler()
    doubler.may_finish.clear()
    calls = [doubler.submit([1])]
    await doubler.started.wait()
    for item in (2, 3):
        clock.now += 1
        calls.append(doubler.submit([item]))
        await asyncio.sleep(0)
    doubler.may_finish.set()
    assert await asyncio.gather(*calls) == [[2], [4], [6]]
    assert (doubler.batches, doubler.arrivals) == ([[1], [2, 3]], [100, 101])


@pytest.mark.anyio
@pytest.mark.parametrize(("callers", "waited"), [(1, 0), (2, 2 * PACE)])
async def test_only_callers_that_overlap_are_paced(clock, callers, waited):
    doubler = Doubler()
    for _ in range(3):
        await asyncio.gather(*(doubler.submit([1]) for _ in range(callers)))
    assert clock.now == 100 + waited


@pytest.mark.anyio
async def test_an_error_reaches_every_caller_of_its_batch_and_no_later_one():
    doubler = Doubler()
    errors = await asyncio.gather(doubler.submit([1]), doubler.submit([None]), return_exceptions=True)
    assert list(map(type, errors)) == [TypeError] * 2
    assert await doubler.submit([2]) == [4]


@pytest.mark.anyio
async def test_a_caller_that_gives_up_changes_no_other_callers_results():
    doubler = Doubler()
    cancelled, kept = doubler.submit([1, 2]), doubler.submit([3])
    cancelled.cancel()
    assert await kept == [6]


def test_rows_are_grouped_by_name_in_order():
    assert rows_by(["b", "a", "b"]) == {"b": [0, 2], "a": [1]}
