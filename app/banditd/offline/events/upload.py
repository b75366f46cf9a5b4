"""Sends events to a live bandit, and waits until its recommendations include them."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

import httpx
import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from banditd.offline.catalogue.upload import listing
from banditd.offline.connection import Problem, answered, bandit_path, call, decoded, refused, server_of
from banditd.offline.events.requests import Requests
from banditd.offline.tables.batch import listed
from banditd.records.errors import BanditdError, Invalid, NotFound, Unavailable, quoted
from banditd.records.limits import Limits

_PATH = "/events/batch"
# The server works on one call while the answer to the other is read and its successor sent.
_IN_FLIGHT = 2
# Live rewards queue behind events, so the learner may fall only so far behind.
_MOST_UNREAD, _LOOK_EVERY = 300_000, 50_000
_PAUSES = (0.05, 0.2, 0.5, 1, 2, 4, 8, 15, 15, 15)
_BUSY_STATUSES = (502, 503, 504)
_BUSY_CODES = ("store_unavailable", "not_ready", "learner_unavailable", "draining", "overloaded")
_POLL_SECONDS, _STALLED_SECONDS = 0.2, 600
# Deciders look for a new model about ten times a second.
_PICK_UP_SECONDS = 0.25
# A shop reports clicks alone, so a row that gets none must count too.
_CREATE, _TURN_ON = '{"history": true, "feedback": {"on_silence": 0}}', '{"history": true}'
_RESUME = "Run the command again to go on: no row counts twice."


class _Stats(msgspec.Struct):
    events: int = 0


class _Bandit(msgspec.Struct):
    stats: _Stats
    history: bool = False
    history_pending: bool = False
    events_served: int = 0
    learner_error: str | None = None


class _Result(msgspec.Struct, gc=False):
    status: str = ""
    error: Problem | None = None


class _Results(msgspec.Struct):
    results: list[_Result]


class EventUpload:
    def __init__(self, client: httpx.Client, name: str, limits: Limits) -> None:
        self._client, self._name, self._path, self._limits = client, name, bandit_path(name), limits
        self._stopped = Event()
        key = ' -H "Authorization: Bearer $BANDITD_ADMIN_KEY"' if "authorization" in client.headers else ""
        target = f"{key} {server_of(client)}{self._path}"
        try:
            self._bandit = call(client, "GET", self._path, _Bandit)
        except BanditdError as error:
            if error.code != "unknown_bandit":
                raise
            message = f"{server_of(client)} has no bandit {name}. Create it first: curl -X PUT{target} -d '{_CREATE}'"
            raise NotFound(message, error.code) from None
        if not self._bandit.history:
            message = f"History is off for {name}. Turn it on first: curl -X PATCH{target} -d '{_TURN_ON}'"
            raise Invalid(message, "history_off")
        self._read_before = self._bandit.stats.events

    def notes(self, arms: pa.Array) -> Iterator[str]:
        """Ids that the two files spell differently would otherwise go unnoticed."""
        known = pa.array([str(arm.id) for arm in listing(self._client, f"{self._path}/arms")], arms.type)
        if unknown := arms.filter(pc.invert(pc.is_in(arms, known))):
            yield (
                f"Warning: arms that {self._name} does not list: {len(unknown):,} of {len(arms):,}, such as "
                f"{listed(unknown[:3].to_pylist())}. Check that --arm holds the catalogue's ids. Their events are "
                "kept, and `banditd arms` puts them on offer."
            )

    def send(self, requests: Requests, advance: Callable[[int], None]) -> Counter[str]:
        """Counts the events by the server's status for each."""
        total: Counter[str] = Counter()
        sending: deque[Future[Counter[str]]] = deque()
        looked_at = 0

        def finish_one() -> None:
            counts = sending.popleft().result()
            total.update(counts)
            advance(counts.total())

        with ThreadPoolExecutor(_IN_FLIGHT) as threads:
            try:
                for group in requests.groups(self._limits.max_batch_items):
                    sending.append(threads.submit(self._send_group, group))
                    if len(sending) > 2 * _IN_FLIGHT:
                        finish_one()
                    if total["accepted"] >= looked_at + _LOOK_EVERY:
                        looked_at = total["accepted"]
                        self._wait(looked_at - _MOST_UNREAD, published=False)
                while sending:
                    finish_one()
            except BanditdError as error:
                raise BanditdError(f"{error} {_RESUME}", error.code) from None
            finally:
                self._stopped.set()
        return total

    def wait_until_served(self, accepted: int) -> None:
        self._stopped.clear()
        self._wait(accepted, published=True)
        time.sleep(_PICK_UP_SECONDS)

    def _send_group(self, events: pa.Array) -> Counter[str]:
        """A long unit takes several calls, one after another, so that its events stay in order."""
        longest = pc.max(pc.binary_length(events)).as_py() + 1
        size = max(1, min(self._limits.max_batch_items, self._limits.max_batch_bytes // 2 // longest))
        counts: Counter[str] = Counter()
        for start in range(0, len(events), size):
            counts += self._send_call(events[start : start + size])
        return counts

    def _send_call(self, events: pa.Array) -> Counter[str]:
        counts: Counter[str] = Counter()
        for pause in (0, *_PAUSES):
            if self._stopped.wait(pause):
                return counts
            joined = pc.binary_join(
                pa.LargeListArray.from_arrays([0, len(events)], events), pa.scalar(",", events.type)
            )
            reply = self._request("POST", _PATH, b'{"requests":[%b]}' % joined[0].as_buffer())
            results = decoded(self._client, "POST", _PATH, reply, _Results).results
            counts.update([result.status for result in results if not result.error])
            failed = {row: result.error for row, result in enumerate(results) if result.error}
            if not failed:
                return counts
            row = min(failed, key=lambda row: failed[row].code in _BUSY_CODES)
            event = msgspec.json.decode(events[row].as_py())
            what = f"the event of unit {quoted(event['unit'])} and arm {quoted(event['arm'])} with"
            refusal = refused(self._client, what, failed[row])
            if refusal.code not in _BUSY_CODES:
                break
            events = events.take(list(failed))
        raise refusal

    def _request(self, method: str, path: str, body: bytes | None = None) -> httpx.Response:
        """Tries for about a minute. Every event has an id, so one that is sent twice counts once."""
        for pause in _PAUSES:
            try:
                reply = self._client.request(method, path, content=body)
                if reply.status_code not in _BUSY_STATUSES:
                    return reply
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                pass
            except httpx.HTTPError:
                break
            if self._stopped.wait(pause):
                break
        with answered(self._client, method, path):
            return self._client.request(method, path, content=body)

    def _wait(self, events: int, *, published: bool) -> None:
        """Until the learner has read so many of this import's events, and perhaps published what it made of them."""
        moved = time.monotonic()
        while True:
            last = self._bandit.stats.events
            self._bandit = now = decoded(self._client, "GET", self._path, self._request("GET", self._path), _Bandit)
            # A learner that restarts may count again from its last checkpoint.
            if last > now.stats.events == 0 or not now.history:
                raise Unavailable(f"{self._name} was reset, or its history turned off, during the import.")
            done = now.events_served if published and now.history_pending else now.stats.events
            if done - self._read_before >= events:
                return
            moved = time.monotonic() if now.stats.events > last else moved
            if now.learner_error or time.monotonic() - moved > _STALLED_SECONDS:
                cause = now.learner_error or f"Nothing changed in {_STALLED_SECONDS} seconds. Is a learner running?"
                raise Unavailable(f"{self._name} is not learning. {cause}")
            time.sleep(_POLL_SECONDS)
