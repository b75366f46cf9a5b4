import asyncio
from types import SimpleNamespace

import pytest

from banditd.service.serving import batcher
from banditd.service.serving.batcher import Batcher, gathering, grouped

PACE = 5


class Doubler:
    """Handles a batch once `may_finish` is set, and fails on one that holds None."""

    def __init__(self):
        self.batches, self.arrivals = [], []
        self.started, self.may_finish = asyncio.Event(), asyncio.Event()
        self.may_finish.set()
        self._batcher = Batcher(self._handle, PACE)

    def submit(self, numbers):
        results, answers = gathering(len(numbers))
        self._batcher.add(SimpleNamespace(number=n, finish=answer) for n, answer in zip(numbers, answers, strict=True))
        return results

    async def _handle(self, items, since):
        self.batches.append([item.number for item in items])
        self.arrivals.append(since)
        self.started.set()
        await self.may_finish.wait()
        for item, doubled in [(item, 2 * item.number) for item in items]:
            item.finish(doubled)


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


def test_items_are_grouped_in_order():
    assert grouped(["b1", "a2", "b3"], lambda item: item[0]) == {"b": ["b1", "b3"], "a": ["a2"]}
