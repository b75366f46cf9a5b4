"""The product's processes, each with a connection to the store that a step can break. All hooks into them are here."""

import asyncio
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import partial
from unittest import mock

import msgspec
from pydantic import BaseModel

from banditd.records.arms import ArmEdit, CampaignEdit
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError, Unavailable
from banditd.records.report import Question
from banditd.records.requests import ActivateRequest, EventRequest, RewardRequest, VoidRequest
from banditd.service import units
from banditd.service.admin.exports import Extent
from banditd.service.facade import Service
from banditd.service.learning.learner import Learner
from banditd.service.learning.status import status_of
from banditd.service.serving import outages
from banditd.service.settings import Settings
from banditd.store.base import Fenced, Lease, Moving
from simulator.steps import dated
from support.service import MOST_STEPS, PacingClock

NAME = "simulated"
_FEEDBACK = {"reward": RewardRequest, "activate": ActivateRequest, "void": VoidRequest, "record": EventRequest}
# Longer than any pause that the learner makes between looking for work, ticking and publishing.
_LEARNER_STEP_SECONDS = 3.0
_LONGEST_PACING_SECONDS = 0.01


class Wire:
    """Stands between a process and its store. It knows no method by name, so it outlasts changes to the store."""

    def __init__(self):
        self._intercept, self.lease = None, None

    def around(self, target):
        return _Tapped(target, self)

    def carry(self, method, *arguments, **keywords):
        def use():
            result = method(*arguments, **keywords)
            if isinstance(result, Lease) and result.name == NAME:
                self.lease = result
            return result

        return self._intercept(use, arguments) if self._intercept else use()

    @contextmanager
    def failing(self, at, *, takes_effect, lasts):
        """Yields a list that has an item for each failure."""
        uses, failures = iter(range(10**9)), []

        def intercept(use, _arguments):
            number = next(uses)
            if number < at or (number > at and not lasts):
                return use()
            if number == at and takes_effect:
                use()
            failures.append(number)
            raise Unavailable("The simulator has cut the connection.")

        with mock.patch.object(self, "_intercept", intercept):
            yield failures

    @contextmanager
    def moving(self, at, uses=math.inf):
        """Yields as `failing` does. However busy the machine, callers outwait a move that ends, and no other."""
        numbers, failures = iter(range(10**9)), []

        def intercept(use, arguments):
            # A use with no arguments is of no one bandit.
            if not arguments or not at <= (number := next(numbers)) < at + uses:
                return use()
            failures.append(number)
            raise Moving("The simulator is moving the bandit.")

        patience = _LONGEST_PACING_SECONDS if uses == math.inf else math.inf
        with mock.patch.object(self, "_intercept", intercept), mock.patch.object(outages, "_MOVE_SECONDS", patience):
            yield failures

    @contextmanager
    def pausing(self, at, meanwhile):
        """`meanwhile` gets a thread, since this one may be running a loop. If its moment never comes, it runs last."""
        uses, ran = iter(range(10**9)), []

        def intercept(use, _arguments):
            if next(uses) == at:
                with ThreadPoolExecutor(1) as thread:
                    ran.append(thread.submit(meanwhile))
            return use()

        with mock.patch.object(self, "_intercept", intercept):
            yield ran
        ran[0].result() if ran else meanwhile()


class _Tapped:
    def __init__(self, target, wire):
        self._target, self._wire = target, wire

    def __getattr__(self, name):
        found = getattr(self._target, name)
        if not isinstance(found, str):
            found = partial(self._wire.carry, found) if callable(found) else self._wire.around(found)
        setattr(self, name, found)
        return found


def _settings(location):
    # The timeout is long because on a busy machine a commit can outlast the default, and would go unlogged.
    return Settings(**location, store_timeout_ms=30_000, seed=0, retention_seconds=30 * 86_400)


class _HastyLoop(asyncio.SelectorEventLoop):
    """Skips the short sleeps with which batches are paced, and does at once what would go to a pool of threads."""

    def call_later(self, delay, *arguments, **keywords):
        return super().call_later(0 if delay < _LONGEST_PACING_SECONDS else delay, *arguments, **keywords)

    def run_in_executor(self, _executor, function, *arguments):
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


class _NoCounters:
    def __getattr__(self, _name):
        return lambda *_, **__: None


class DeciderProcess:
    """The service, called through its facade as the routes call it. It polls the store only when told to."""

    def __init__(self, location):
        self.wire, self._loop, self._running, settings = Wire(), _HastyLoop(), AsyncExitStack(), _settings(location)
        store, self.longest_call = self.wire.around(settings.open_store()), 0.0
        with mock.patch.object(Settings, "open_store", lambda _: store):
            self._service = Service(settings, _NoCounters())
        self._loop.run_until_complete(self._running.enter_async_context(self._service.running(polls=False)))

    def close(self):
        self._loop.run_until_complete(self._running.aclose())
        self._loop.close()

    def catch_up(self):
        self._loop.run_until_complete(self._service.catch_up())
        assert self._service.readiness()["store_status"] == "up"

    def ask(self, kind, body):
        return self.ask_many(kind, [body])[0]

    def ask_many(self, kind, bodies):
        """In one call. The answers are what the routes would send."""
        if kind == "decide" or kind in _FEEDBACK:
            return self._loop.run_until_complete(self._traffic(kind, bodies))
        return [_plain(_attempt(self._administer, kind, body)) for body in bodies]

    def ask_at_once(self, calls):
        """Each is a kind of traffic and a body."""
        tasks = [self._loop.create_task(self._traffic(kind, [body])) for kind, body in calls]
        return [answer for (answer,) in self._loop.run_until_complete(asyncio.gather(*tasks))]

    async def _traffic(self, kind, bodies):
        service = self._service
        read = service.read_request if kind == "decide" else _FEEDBACK[kind].from_json
        requests = [_attempt(read, msgspec.json.encode(dated(body) | {"bandit": NAME})) for body in bodies]
        valid = [request for request in requests if not isinstance(request, BanditdError)]
        started = time.monotonic()
        results = iter(await (service.decide if kind == "decide" else service.take_feedback)(valid))
        self.longest_call = max(self.longest_call, time.monotonic() - started)
        return [_plain(request if isinstance(request, BanditdError) else next(results)) for request in requests]

    def _administer(self, kind, body):
        service = self._service
        match kind:
            case "create":
                _attempt(service.delete, NAME)
                return service.put(NAME, BanditConfig.from_json(json.dumps(body).encode()), reset=False)
            case "configure":
                return service.patch(NAME, body, reset=False, retrain="objective" in body)
            case "resume":
                return service.resume(NAME)
            case "edit":
                return service.edit_arms(NAME, ArmEdit.from_json(json.dumps(body).encode()), dry_run=False)
            case "edit_campaigns":
                return service.edit_campaigns(NAME, CampaignEdit.from_json(json.dumps(body).encode()), dry_run=False)
            case "campaign_spend":
                return {
                    each.id: each.spent for each in service.list_campaigns(NAME).campaigns if each.spent is not None
                }
            case "merge":
                return service.merge_unit(body["unit"], units.Merge.from_fields({"from": body["from"]}), NAME.__eq__)
            case "erase":
                return service.forget_unit(body["unit"], NAME.__eq__)
            case "look_up_decision":
                return service.show_decision(body["decision_id"], NAME, lambda _: None)
            case "likes":
                held = service.show_unit(body["unit"], NAME.__eq__).bandits.get(NAME)
                return held.liked if held else []
            case "spend":
                return {arm.id: arm.spent for arm in service.list_arms(NAME, "", 100).arms if arm.spent is not None}
            case "counts":
                return service.show(NAME)
            case "report":
                return service.report(NAME, Question(**body))
            case "export":
                return list(
                    map(msgspec.json.decode, b"".join(service.export_outcomes(NAME, Extent(**body))).splitlines())
                )
        raise ValueError(kind)


def _attempt(call, *arguments):
    try:
        return call(*arguments)
    except BanditdError as error:
        return error


def _plain(result):
    if isinstance(result, BanditdError):
        return {"error": {"code": result.code, "message": str(result)}}
    return result.model_dump(mode="json") if isinstance(result, BaseModel) else result


class LearnerProcess:
    def __init__(self, location):
        self.wire, self._clock, self._settings = Wire(), PacingClock(), _settings(location)
        self._store = self._settings.open_store()
        self.restart()

    def restart(self):
        """The new learner has only what the store holds. It need not wait for the lease of the old one to run out."""
        if self.wire.lease:
            with suppress(Fenced):
                self._store.leases.renew(self.wire.lease, release=True)
        self._learner = Learner(self.wire.around(self._store), self._settings, self._clock)

    def close(self):
        self._store.close()

    def stop(self):
        """As at a breach, which an episode has too few outcomes to prove."""
        state = self._store.bandits.states([NAME])[NAME]
        config = BanditConfig.from_json(state.config).patched({"stopped": {"reason": "Harm.", "time": "2030-01-01"}})
        body = config.model_dump_json().encode()
        self._store.bandits.configure(NAME, body, revision=state.revision, reset=False, keep_ms=config.keep_ms)

    # Warming up only compiles kernels ahead of their use, and would be done again for each new learner.
    @mock.patch("banditd.service.learning.learner.warm_up", lambda *_, **__: None)
    def catch_up(self):
        # A heartbeat is also when a store drops what has expired.
        self._store.leases.heartbeat("simulator")
        progress, quiet_steps = self._progress(), 0
        for _ in range(MOST_STEPS):
            self._clock.seconds += _LEARNER_STEP_SECONDS
            is_busy, before, progress = self._learner.step(), progress, self._progress()
            quiet_steps = 0 if is_busy or progress != before else quiet_steps + 1
            # The first may only have found that its lease had run out.
            if quiet_steps == 2:
                return
        raise AssertionError("the learner never came to rest")

    def _progress(self):
        state = self._store.bandits.states([NAME])[NAME]
        return state.position, status_of(state).position
