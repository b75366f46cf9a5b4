import asyncio
import threading
import time
from contextlib import closing

import pytest

from banditd.service.serving.writer import Writer, finished

pytestmark = pytest.mark.anyio
# It guards against a hang, and times nothing.
PATIENCE = 60
PASSED = 0.0


def distant():
    return time.monotonic() + PATIENCE


@pytest.fixture
def writer():
    with closing(Writer("test writes")) as made:
        yield made


@pytest.fixture
def gate(writer):
    """Holds up a write until it is set, which happens at the latest before the writer closes."""
    event = threading.Event()
    yield event
    event.set()


async def test_work_runs_on_the_writers_thread(writer):
    assert await writer.run(lambda: threading.current_thread().name, distant()) == "test writes"
    assert not writer.is_stalled


async def test_an_error_reaches_the_caller_and_the_writer_goes_on(writer):
    followed = []
    with pytest.raises(ZeroDivisionError):
        await writer.run(lambda: 1 / 0, distant(), lambda: followed.append("sync"))
    assert not followed
    with pytest.raises(ZeroDivisionError):
        await writer.run(lambda: "written", distant(), lambda: 1 / 0)
    assert await writer.run(lambda: "written", distant()) == "written"


async def test_the_loop_runs_while_a_slow_write_is_waited_for(writer, gate):
    asyncio.get_running_loop().call_soon(gate.set)
    assert await writer.run(lambda: gate.wait(PATIENCE), distant()) is True


async def test_a_hung_write_is_given_up_and_nothing_queues_behind_it(writer, gate):
    written = []
    assert await writer.run(lambda: (gate.wait(), written.append("hung")), PASSED) is None
    assert writer.is_stalled
    assert await writer.run(lambda: written.append("dropped"), PASSED) is None
    asyncio.get_running_loop().call_soon(gate.set)
    await writer.run(lambda: written.append("patient"), distant())
    assert written == ["hung", "patient"] and not writer.is_stalled


async def test_a_write_has_no_result_until_what_follows_it_has_ended(writer, gate):
    assert await writer.run(lambda: "written", PASSED, gate.wait) is None
    assert writer.is_stalled


def test_closing_waits_for_a_write_that_outlived_its_loop(gate):
    written = []
    with closing(Writer("late")) as writer:
        try:
            assert asyncio.run(writer.run(lambda: written.append(gate.wait()), PASSED)) is None
        finally:
            gate.set()
    assert written == [True]


async def test_a_deadline_does_not_cancel_the_future():
    future = asyncio.get_running_loop().create_future()
    assert not await finished(future, PASSED)
    future.set_result(None)
    assert await finished(future, PASSED)
