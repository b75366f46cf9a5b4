"""The one loop that answers decisions: plan, read, decide, commit. A request that the store refuses goes round again.

Each turn takes all the requests in flight. A heavy call is planned and drawn apart from them, a slice at a time.
"""

import asyncio
import copy
import time
from collections.abc import Callable
from itertools import accumulate
from typing import cast
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from banditd.engine.books import ids
from banditd.engine.books.books import Books, Unread
from banditd.engine.books.decisions import unlogged_answer
from banditd.engine.books.history import past_of
from banditd.engine.catalogue.offering import Setting
from banditd.engine.deciding.influences import influences
from banditd.engine.deciding.stages import Result, Steps, at_once
from banditd.engine.history.interest import Past
from banditd.engine.model.model import Model
from banditd.records.errors import BanditdError, Unavailable
from banditd.records.report import Preview
from banditd.records.requests import DecideReply, DecideRequest
from banditd.records.transaction import Snapshot
from banditd.service.admin.bandits import unknown_bandit
from banditd.service.bookkeeping import BUSY, Records, judged
from banditd.service.serving.batch import Batch, Ticket
from banditd.service.serving.batcher import Answer, Batcher, Errands, gathering, grouped
from banditd.service.serving.counters import Counters
from banditd.service.serving.drawing import draw_each, plan_each
from banditd.service.serving.follower import Follower
from banditd.service.serving.outages import MOVE_POLL_SECONDS, WriteOutages
from banditd.service.serving.queues import Queues
from banditd.service.serving.served import Served
from banditd.service.serving.slicing import LIGHT_WORK, SLICE_WORK, Slicer, work_to_decide
from banditd.service.serving.writer import Writer
from banditd.service.settings import Settings
from banditd.store.protocols import Store

_PACE_SECONDS = 0.0015
_SECONDS_A_ROW = 0.0001
# A store that refuses is a store that works, so a request for a busy unit gets these however long they take.
_FEWEST_TRIES = 12
_TIMED_OUT = Unavailable("It did not answer within store_timeout_ms.")
_BUDGET_UNKNOWN = Unavailable("Budgets are running out faster than they can be followed. Retry soon.")
_encode = msgspec.json.Encoder().encode
Decided = DecideReply | BanditdError


class Decider:
    def __init__(
        self,
        store: Store,
        follower: Follower,
        settings: Settings,
        queues: Queues,
        slicer: Slicer,
        counters: Counters,
    ) -> None:
        self._store, self._follower, self._settings = store, follower, settings
        self._queues, self._slicer, self._counters = queues, slicer, counters
        self._patience = settings.store_timeout_ms / 1000
        self._batcher = Batcher(self._turn, _PACE_SECONDS)
        self._writer, self._outages = Writer("decisions"), WriteOutages("decisions")
        self._rng = np.random.default_rng()
        self._seeded: WeakKeyDictionary[Model, np.random.Generator] = WeakKeyDictionary()
        self._errands = Errands()

    def close(self) -> None:
        self._writer.close()

    def begin(self, request: DecideRequest, answer: Answer) -> None:
        """Like `decide` for one request, but with no task unless it is heavy or its bandit is not loaded."""
        ticket, served = (
            Ticket(request, _encode(request.context), answer=answer),
            self._follower.served.get(request.bandit),
        )
        if served is None or work_to_decide(ticket, served) > LIGHT_WORK:
            return self._errands.answer_from(self.decide([request]), answer)
        ticket.identify(self._settings)
        ticket.queue = self._queues.decisions
        ticket.queue.enter()
        return self._batcher.add((ticket,))

    async def decide(self, requests: list[DecideRequest]) -> list[Decided]:
        results, answers = gathering(len(requests))
        tickets = [
            Ticket(each, _encode(each.context), answer=answer) for each, answer in zip(requests, answers, strict=True)
        ]
        is_heavy = any(total > LIGHT_WORK for total in accumulate(map(self._work_of, tickets)))
        with self._queues.heavy if is_heavy else self._queues.decisions:
            missing = await self._follower.missing([request.bandit for request in requests])
            for ticket in tickets:
                try:
                    if ticket.request.bandit in missing:
                        raise missing[ticket.request.bandit]
                    ticket.identify(self._settings)
                    ticket.is_heavy = is_heavy
                except BanditdError as error:
                    ticket.finish(error)
            tickets = [ticket for ticket in tickets if ticket.answer]
            if is_heavy:
                await self._draw_in_slices(tickets)
            else:
                self._batcher.add(tickets)
            return await results

    async def preview(self, request: DecideRequest) -> Preview:
        """What the policy would answer, whatever the rollout. Nothing is logged."""
        with self._queues.heavy:
            missing = await self._follower.missing([request.bandit])
            if (served := self._follower.served.get(request.bandit)) is None:
                raise missing.get(request.bandit) or unknown_bandit(request.bandit)
            config = served.config.model_copy(update={"rollout": 1.0})
            ticket = Ticket(request, _encode(request.context))
            if config.history and request.unit is not None:
                digest = ids.digest_of(request.unit, self._settings)
                ticket.past = await asyncio.to_thread(self._past_of, served, digest)
            await self._slicer.pause()
            await self._draw_slice(
                served._replace(config=config, shares=copy.deepcopy(served.shares)), [ticket], self._rng
            )
            if ticket.planned is None:
                raise cast(BanditdError, ticket.refusal)
            reply = unlogged_answer(ticket, "")
            return Preview(
                model_version=reply["model_version"],
                probabilities=reply["probabilities"],
                scores=reply["scores"],
                influences=await self._in_turns(influences(served.model, ticket.planned)),
                because=ticket.planned.offer.reasons or {},
            )

    def _past_of(self, served: Served, digest: str) -> Past:
        def open_books(records: Records, snapshot: Snapshot) -> Books:
            return Books(served.name, served.config, served.catalogue, records, snapshot.time, snapshot.time)

        return judged(self._store, served.name, (), open_books, lambda books: past_of(books.unit(digest)))[0]

    async def _turn(self, tickets: list[Ticket], since: float) -> None:
        batches = self._planned(tickets)
        # Behind a write that stalled, these requests have already used up some of their time.
        waited = time.monotonic() - since if self._writer.is_stalled else 0.0
        patience = self._patience + _SECONDS_A_ROW * len(tickets) - waited
        patience -= await self._in_store(Batch.read, [batch for batch in batches if batch.keys], patience)
        batches = [batch for batch in batches if self._decided(batch)]
        await self._in_store(Batch.commit, [batch for batch in batches if batch.transaction], patience)
        for batch in batches:
            self._settle(batch)

    def _planned(self, tickets: list[Ticket]) -> list[Batch]:
        batches = []
        for (name, _), own in grouped(tickets, lambda each: (each.request.bandit, each.is_contended)).items():
            if (served := self._follower.served.get(name)) is None:
                for ticket in own:
                    ticket.finish(unknown_bandit(name))
                continue
            for ticket in own:
                if ticket.setting and ticket.setting.config is not served.config:
                    ticket.unplan()
                if not served.config.caps:
                    ticket.room = None
            unplanned = [ticket for ticket in own if not (ticket.setting or ticket.awaits_unit(served.config))]
            if unsliced := [ticket for ticket in unplanned if ticket.is_heavy]:
                self._errands.run(self._draw_in_slices(unsliced), unsliced)
                gone = set(map(id, unsliced))
                own, unplanned = ([ticket for ticket in each if id(ticket) not in gone] for each in (own, unplanned))
            self._plan(served, unplanned)
            batches.append(Batch(served, own, self._store.records.has_replicas))
        return batches

    def _plan(self, served: Served, tickets: list[Ticket], rng: np.random.Generator | None = None) -> None:
        rng = rng or self._rng_for(served.model)
        for withholds, own in grouped(tickets, lambda ticket: ticket.withholds_budgets).items():
            known = served.config, served.catalogue, served.model, self._settings, self._follower.now()
            plan_each(served, Setting(*known, withholds, offers={}, recommender=served.recommender), own, rng)
        for ticket in tickets:
            if ticket.refusal and ticket.key:  # A retry gets its first answer, whatever has changed since.
                ticket.needs(ticket.key)

    def _draw(self, served: Served, tickets: list[Ticket]) -> None:
        at_once(draw_each(served, tickets, self._rng_for(served.model)))

    async def _in_store(self, step: Callable[[Batch, Store], None], batches: list[Batch], patience: float) -> float:
        """Takes the step for each batch on the writer's thread, and returns how long that took."""
        if not batches:
            return 0.0

        def attempt(batch: Batch) -> Unavailable | None:
            try:
                step(batch, self._store)
            except Unavailable as error:
                return error
            return None

        started, rows = time.monotonic(), sum(len(batch.tickets) for batch in batches)
        failures = await self._writer.run(lambda: list(map(attempt, batches)), started + patience, rows=rows)
        for batch, failure in zip(batches, failures or [_TIMED_OUT] * len(batches), strict=True):
            batch.failure = failure
        return time.monotonic() - started

    def _decided(self, batch: Batch) -> bool:
        """Says whether the batch goes on to its commit."""
        if batch.failure:
            if not self._waits_for_move(batch):
                self._note_failure(batch.served, batch.failure)
                self._answer_unlogged(batch.served, batch.tickets)
        elif batch.snapshot and batch.snapshot.revision != batch.served.revision:
            self._errands.run(self._follow(batch.served, batch.tickets), batch.tickets)
        else:
            try:
                batch.decide(self._follower.now(), self._plan, self._draw)
            except Unread:
                self._batcher.add_again(batch.tickets)
            else:
                return True
            finally:
                if batch.unplanned:
                    self._errands.run(self._draw_in_slices(batch.unplanned), batch.unplanned)
        return False

    def _settle(self, batch: Batch) -> None:
        served, result, budgets = batch.served, batch.result, batch.served.catalogue.budgets
        if batch.failure:
            if self._waits_for_move(batch):
                return None
            self._note_failure(served, batch.failure)
            for ticket, reply in batch.answers:
                is_unlogged = isinstance(reply, dict) and batch.rests_on_transaction(ticket, reply)
                self._finish(ticket, {**cast(DecideReply, reply), "logged": False} if is_unlogged else reply)
            return self._go_again(served, batch.over_budget, replans=True)
        if result:
            self._outages.succeeded(served.name)
            budgets.uncounted.write_succeeded()
            budgets.update(result.counts)
        if result is None or result.is_applied:
            for ticket, reply in batch.answers:
                if ticket.slate and not ticket.is_shown:
                    ticket.discard_draw()
                self._finish(ticket, reply)
            for ticket in batch.over_budget if result else ():  # A large call may use up many budgets in turn.
                ticket.gives_up_at = 0.0
            return self._go_again(served, batch.over_budget, replans=True)
        served.notes.lead = result.time - self._follower.now()
        if result.revision != served.revision:
            return self._errands.run(self._follow(served, batch.tickets), batch.tickets)
        changed = set(result.changed)
        for ticket in batch.tickets:
            ticket.is_contended = not changed.isdisjoint(ticket.reads)
            if ticket.key in changed:
                ticket.needs(ticket.key)
        return self._go_again(served, batch.tickets, over_budget=bool(result.counts))

    def _waits_for_move(self, batch: Batch) -> bool:
        if waits := self._outages.is_worth_waiting(batch.served.name, batch.failure, self._patience):
            self._batcher.add_after(MOVE_POLL_SECONDS, batch.tickets)
        return waits

    def _go_again(
        self, served: Served, tickets: list[Ticket], *, replans: bool = False, over_budget: bool = False
    ) -> None:
        """A draw is kept where it can be. No refusal depends on it, so its propensity stays true."""
        now, again, given_up = time.monotonic(), [], []
        for ticket in tickets:
            ticket.gives_up_at = ticket.gives_up_at or now + self._patience
            ticket.refusals += 1
            if now > ticket.gives_up_at and (replans or over_budget) and not ticket.withholds_budgets:
                # Where budgets run out faster than a decider can follow, the arms that have none can still be shown.
                ticket.withholds_budgets, ticket.gives_up_at = True, 0.0
                ticket.unplan()
            elif now > ticket.gives_up_at and ticket.refusals > _FEWEST_TRIES:
                # An answer that went uncounted could pass a cap, and the store is there to count it.
                if ticket.room is None:
                    given_up.append(ticket)
                else:
                    ticket.finish(BUSY)
                continue
            elif replans:
                ticket.unplan()
            again.append(ticket)
        self._answer_unlogged(served, given_up)
        if again:
            self._batcher.add_again(again)

    async def _follow(self, served: Served, tickets: list[Ticket]) -> None:
        """The bandit has been changed or deleted, and the tickets wait for this process to catch up."""
        if await self._follower.look_for([served.name], time.monotonic() + self._patience):
            self._go_again(served, tickets)
        else:
            self._answer_unlogged(served, tickets)

    def _note_failure(self, served: Served, failure: Unavailable) -> None:
        self._outages.failed(served.name, failure)
        served.catalogue.budgets.uncounted.write_failed(self._follower.now())

    def _answer_unlogged(self, served: Served, tickets: list[Ticket]) -> None:
        """A page needs an arm more than the log needs one decision."""
        if not tickets:
            return
        self._plan(served, [ticket for ticket in tickets if not ticket.setting])
        self._draw(served, [ticket for ticket in tickets if ticket.planned and not ticket.slate])
        deadline = self._follower.now() + served.notes.lead + served.config.feedback.window_ms
        for ticket, new_id in zip(tickets, ids.new_ids(served.name, deadline), strict=False):
            self._finish(ticket, ticket.refusal or unlogged_answer(ticket, new_id))

    def _finish(self, ticket: Ticket, reply: Decided) -> None:
        if ticket.model_failed:
            self._counters.fell_back(ticket.request.bandit)
        if isinstance(reply, dict):
            self._counters.decided(ticket.request.bandit, reply)
        else:
            self._follower.refusals[ticket.request.bandit][reply.code] += 1
        ticket.finish(_BUDGET_UNKNOWN if ticket.withholds_budgets and reply is ticket.refusal else reply)

    def _work_of(self, ticket: Ticket) -> int:
        return work_to_decide(ticket, self._follower.served.get(ticket.request.bandit))

    async def _draw_in_slices(self, tickets: list[Ticket]) -> None:
        for name, own in grouped(tickets, lambda ticket: ticket.request.bandit).items():
            served = self._follower.served.get(name)
            if served and (unread := [ticket for ticket in own if ticket.awaits_unit(served.config)]):
                self._batcher.add(unread)  # All at once, so that one read serves them.
                own = [ticket for ticket in own if not ticket.awaits_unit(served.config)]
            async for part in self._slicer.slices(own, self._work_of):
                served = self._follower.served.get(name)
                if served and (known := [ticket for ticket in part if not ticket.awaits_unit(served.config)]):
                    await self._draw_slice(served, known, self._rng_for(served.model))
                # It is not waited for here, or a stalled store would cost the call one timeout for each slice.
                self._batcher.add(part)

    async def _draw_slice(self, served: Served, tickets: list[Ticket], rng: np.random.Generator) -> None:
        if len(tickets) > 1 or self._work_of(tickets[0]) <= SLICE_WORK:
            self._plan(served, tickets, rng)
            at_once(draw_each(served, tickets, rng))
        else:  # One request is more than a slice. It is planned on a thread, and each slot is a slice.
            await asyncio.to_thread(self._plan, served, tickets, rng)
            await self._in_turns(draw_each(served, tickets, rng))

    async def _in_turns(self, steps: Steps[Result]) -> Result:
        try:
            while True:
                await self._slicer.pause()
                next(steps)
        except StopIteration as end:
            return cast(Result, end.value)

    def _rng_for(self, model: Model) -> np.random.Generator:
        if self._settings.seed is None:
            return self._rng
        # Each model has its own generator, so that a seeded run does not depend on timing or on other bandits.
        if model not in self._seeded:
            self._seeded[model] = np.random.default_rng([self._settings.seed, model.version])
        return self._seeded[model]
