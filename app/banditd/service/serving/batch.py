"""One bandit's requests on one turn of the decider's loop: what they read, their transaction and its result."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from banditd.engine.books import ids
from banditd.engine.books.books import Books, Unread
from banditd.engine.books.decisions import OverBudget, Undrawn, answer, needs_draw, note_unit
from banditd.engine.books.order import Order
from banditd.records.errors import BanditdError, Unavailable
from banditd.records.events import MAX_SLOTS
from banditd.records.limits import Limits
from banditd.records.requests import DecideReply
from banditd.records.transaction import Record, Result, Snapshot, Transaction
from banditd.service.serving.batcher import Answer
from banditd.service.serving.queues import Queue
from banditd.service.serving.served import Served
from banditd.store.base import FEATURES_REFRESH_SECONDS
from banditd.store.protocols import Store

# A deadline is worked out from the decider's estimate of the log's time, which may be this far off.
_CLOCK_TOLERANCE_MS = 1000
_REMEMBERED_FEATURES = 200_000


@dataclass(slots=True)
class Ticket(Order):
    """An order, with its caller and how its earlier turns went."""

    answer: Answer | None = None
    queue: Queue | None = None
    """In which it holds a place of its own."""
    is_heavy: bool = False
    """It is planned and drawn in slices, apart from the loop."""
    reads: tuple[str, ...] = ()
    """The keys of the records that it needs. Its own id is taken to be new until a commit shows otherwise."""
    snapshot: Snapshot | None = None
    """What was read before it was planned, which serves its next turn."""
    is_contended: bool = False
    """Another process has changed one of them, so it commits apart from those that it would hold up."""
    withholds_budgets: bool = False
    model_failed: bool = False
    refusals: int = 0
    gives_up_at: float = 0.0
    """On the monotonic clock, once it has been refused."""

    def finish(self, result: Any) -> None:
        answer, self.answer = self.answer, None
        if answer:
            if self.queue:
                self.queue.leave()
            answer(result)

    def identify(self, limits: Limits) -> None:
        Order.identify(self, limits)
        if self.unit:
            self.reads = (ids.unit_key(self.unit), self.key) if self.key else (ids.unit_key(self.unit),)

    def needs(self, *keys: str) -> None:
        self.reads = tuple({*self.reads, *keys})


Step = Callable[[Served, list[Ticket]], None]


@dataclass(slots=True)
class Batch:
    served: Served
    tickets: list[Ticket]
    has_replicas: bool
    snapshot: Snapshot | None = None
    failure: Unavailable | None = None
    answers: list[tuple[Ticket, DecideReply | BanditdError]] = field(default_factory=list)
    """They stand if the transaction is applied."""
    over_budget: list[Ticket] = field(default_factory=list)
    unplanned: list[Ticket] = field(default_factory=list)
    """Heavy ones, whose units have now been read."""
    transaction: Transaction | None = None
    result: Result | None = None

    @property
    def keys(self) -> list[str]:
        return list({key for ticket in self.tickets if not ticket.snapshot for key in ticket.reads})

    def read(self, store: Store) -> None:
        if keys := self.keys:
            self.snapshot = store.records.read(self.served.name, keys)

    def _books(self, clock: int) -> Books:
        served, tickets, snapshot = self.served, self.tickets, self.snapshot
        records: dict[str, Record | None] = {ticket.key: None for ticket in tickets if ticket.key}
        fresh = dict.fromkeys(self.keys) | snapshot.records if snapshot else {}
        for ticket in tickets:
            if ticket.snapshot:
                records |= {key: ticket.snapshot.records.get(key) for key in ticket.reads}
                ticket.snapshot = None
        now = snapshot.time if snapshot else clock + served.notes.lead
        slots = sum([min(ticket.request.slots or 1, MAX_SLOTS) for ticket in tickets])
        return Books(served.name, served.config, served.catalogue, records | fresh, now, clock, slots)

    def decide(self, clock: int, plan: Step, draw: Step) -> None:
        """Raises `Unread` if a ticket has turned out to need more records, which it then lists."""

        def prepare(tickets: list[Ticket]) -> None:
            if unplanned := [ticket for ticket in tickets if not ticket.setting]:
                plan(served, unplanned)
            draw(served, [ticket for ticket in tickets if needs_draw(books, ticket)])

        served, read_keys = self.served, set(self.keys)
        books, is_read = self._books(clock), True
        if served.config.reads_units:
            for ticket in self.tickets:
                note_unit(books, ticket)
            self.unplanned = [ticket for ticket in self.tickets if ticket.is_heavy and not ticket.setting]
            self.tickets = [ticket for ticket in self.tickets if ticket.setting or not ticket.is_heavy]
            for ticket in self.unplanned:
                ticket.snapshot = self.snapshot if read_keys.issuperset(ticket.reads) else None
        prepare(self.tickets)
        now = books.now
        for ticket in self.tickets:
            try:
                try:
                    self.answers.append((ticket, answer(books, ticket)))
                except Undrawn:
                    if ticket.is_heavy and not ticket.setting:
                        raise OverBudget from None
                    prepare([ticket])
                    self.answers.append((ticket, answer(books, ticket)))
            except BanditdError as error:
                self.answers.append((ticket, error))
            except OverBudget:
                self.over_budget.append(ticket)
            except Unread as unread:  # The others go on, so that one more read serves all.
                ticket.needs(*unread.keys)
                is_read = False
        if not is_read:
            raise Unread
        transaction = books.closed(served.revision)
        transaction.earliest = now - _CLOCK_TOLERANCE_MS
        transaction.latest = min(transaction.latest, now + _CLOCK_TOLERANCE_MS)
        self.transaction = transaction if transaction.writes or self.has_replicas else None

    def commit(self, store: Store) -> None:
        if not (transaction := self.transaction):
            return
        stored, now = self.served.notes.stored_features, time.monotonic()
        outdated = now - FEATURES_REFRESH_SECONDS
        features = transaction.features.items()
        transaction.features = {digest: body for digest, body in features if stored.get(digest, outdated) <= outdated}
        try:
            self.result = store.records.commit(self.served.name, transaction)
        except Unavailable:
            stored.clear()  # The store may come back without its last writes.
            raise
        if len(stored) > _REMEMBERED_FEATURES:
            stored.clear()
        if self.result.is_applied:
            stored.update(dict.fromkeys(transaction.features, now))

    def rests_on_transaction(self, ticket: Ticket, reply: DecideReply | BanditdError) -> bool:
        """Or else it follows from what was read alone."""
        written = {put.key for put in self.transaction.puts} if self.transaction else set()
        is_earlier = ticket.key in ticket.reads or not isinstance(reply, dict) or reply.get("repeat")
        return self.has_replicas or not is_earlier or not written.isdisjoint([ticket.key, ids.unit_key(ticket.unit)])
