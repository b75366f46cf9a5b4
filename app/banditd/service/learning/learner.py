"""The learner process: takes its share of the bandits, trains them, and lets the idle ones go."""

import hashlib
import logging
import secrets
import threading
import time
from contextlib import suppress

import msgspec

from banditd.engine.model.rehearsal import warm_up
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError, Unavailable
from banditd.service.bookkeeping import release_holds
from banditd.service.learning.log_reader import Rewound
from banditd.service.learning.status import status_of
from banditd.service.learning.trainer import Clock, Trainer
from banditd.service.outage import OutageLog
from banditd.service.settings import Settings
from banditd.store.base import LEASE_MS, BanditState, Fenced, Lease, Moving
from banditd.store.protocols import Store

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.04
_SWEEP_SECONDS = 3.0
_IDLE_SECONDS = 60.0
_RETRY_SECONDS = 30.0
_DRAIN_SECONDS = 2.0


class Learner:
    def __init__(self, store: Store, settings: Settings, clock: Clock = time.monotonic) -> None:
        """`clock` gives the seconds by which it paces its work. Windows go by the store's clock."""
        self._store, self._settings, self._clock = store, settings, clock
        self._id = secrets.token_hex(8)
        self._peers = [self._id]
        self._leases: dict[str, Lease] = {}
        self._trainers: dict[str, Trainer] = {}
        self._retry_at: dict[tuple[str, int], float] = {}
        self._waiting: set[str] = set()  # Ours, but still leased to another learner.
        self._unreachable: dict[str, Unavailable] = {}  # The bandits on failed nodes of a cluster.
        self._full: set[str] = set()  # The bandits for which the store has no room.
        self._next_sweep = self._next_room_check = 0.0
        self._failure: Unavailable | None = None
        self._outage = OutageLog("The learner")

    def warm_up(self) -> None:
        """Compile the kernels of every policy in use."""
        warm = set()
        try:
            states, _ = self._store.bandits.reachable_states(self._store.bandits.names())
        except Unavailable:  # Each is then compiled when its bandit's turn comes.
            return
        for state in states.values():
            # A bandit that cannot be read is reported when its turn comes.
            with suppress(Exception):
                config = BanditConfig.from_json(state.config)
                if config.policy.name not in warm:
                    warm_up(config, learning=True)
                    warm.add(config.policy.name)

    def run(self, stop: threading.Event) -> None:
        done = threading.Event()
        self._beat()
        # On a thread of its own, because compiling a policy or writing a checkpoint can outlast a lease.
        heart = threading.Thread(target=self._beat_until, args=[done], daemon=True)
        heart.start()
        try:
            while not stop.is_set():
                if not self.step():
                    stop.wait(_POLL_SECONDS)
            self.shut_down()
        finally:
            done.set()
            heart.join()
            with suppress(Unavailable):
                self._store.leases.heartbeat(self._id, leaving=True)

    def step(self) -> bool:
        """Give each bandit one turn. Says whether any has more waiting."""
        try:
            sweep = self._clock() >= self._next_sweep
            names = {*self._store.bandits.names(active_only=not sweep), *self._trainers, *self._waiting}
            names.update(self._unreachable)
            states, self._unreachable = self._store.bandits.reachable_states(list(names))
            if sweep:
                self._next_sweep = self._clock() + _SWEEP_SECONDS
                self._retry_at = {key: at for key, at in self._retry_at.items() if at > self._clock()}
            for name in names - states.keys() - self._unreachable.keys():
                self._forget(name)
        except Unavailable as error:
            self._outage.failed(error)
            return False
        self._failure = next(iter(self._unreachable.values()), None)
        busy = [self._turn(state) for state in states.values()]
        if self._trainers and self._clock() >= self._next_room_check:
            with suppress(Unavailable):
                self._check_room()
        if self._failure:
            self._outage.failed(self._failure)
        else:
            self._outage.succeeded()
        return any(busy)

    def _turn(self, state: BanditState) -> bool:
        try:
            # This needs no lease, since each hold is given back under its own guard.
            if 0 < state.due < state.now and self._is_ours(state.name) and release_holds(self._store, state.name):
                return True
            if not self._is_training(state):
                if (lease := self._take_lease(state)) is None:
                    return False
                # Until it let go, the last holder may have gone on publishing, and trimming the log.
                state = self._state_now(state)
                self._start_training(lease, state)
            return self._train(state)
        except (Fenced, Rewound):
            self._start_over(state.name)
        except Unavailable as error:
            self._failure = error
            if state.name not in self._trainers:
                self._leases.pop(state.name, None)
        except Exception as error:
            # If the lease was lost, the error is harmless: the new holder may have trimmed what was being read.
            if self._has_lost_lease(state.name):
                self._start_over(state.name)
            else:
                self._suspend(state, error)
        return False

    def _has_lost_lease(self, name: str) -> bool:
        try:
            with suppress(Unavailable):
                if lease := self._leases.get(name):
                    self._store.leases.renew(lease)
        except Fenced:
            return True
        return False

    def _start_over(self, name: str) -> None:
        self._forget(name)
        self._waiting.add(name)

    def _check_room(self) -> None:
        self._next_room_check = self._clock() + _SWEEP_SECONDS
        advice = {name: self._store.bandits.fullness(name) for name in self._trainers.keys() - self._unreachable.keys()}
        full = {name for name in advice if advice[name]}
        if full and not self._full:
            log.error("The store is full, so decisions go unlogged and rewards are refused. %s", advice[min(full)])
        elif self._full and not full:
            log.info("The store has room again.")
        self._full = full

    def _train(self, state: BanditState) -> bool:
        trainer = self._trainers[state.name]
        if state.name in self._full:
            trainer.make_room()
        busy = trainer.advance(state)
        idle = self._clock() - trainer.last_event > _IDLE_SECONDS and not self._is_needed(state)
        if idle or not self._is_ours(state.name):
            trainer.finish(state)
            self._forget(state.name)
        return busy

    def _is_training(self, state: BanditState) -> bool:
        trainer = self._trainers.get(state.name)
        return trainer is not None and trainer.bandit.generation == state.generation

    def _take_lease(self, state: BanditState) -> Lease | None:
        self._forget(state.name)  # A trainer may be left from before a reset.
        resting = self._clock() < self._retry_at.get((state.name, state.generation), 0)
        if resting or not self._is_ours(state.name) or not self._is_needed(state):
            return None
        if (lease := self._store.leases.acquire(state.name, state.generation, self._id)) is None:
            self._waiting.add(state.name)
            return None
        self._leases[state.name] = lease
        return lease

    def _state_now(self, earlier: BanditState) -> BanditState:
        state = self._store.bandits.states([earlier.name]).get(earlier.name)
        if state is None or state.generation != earlier.generation:
            raise Fenced
        return state

    def _start_training(self, lease: Lease, state: BanditState) -> None:
        trainer = self._trainers[state.name] = Trainer(self._store, lease, state, self._settings, self._clock)
        log.info("Learning %s from position %d.", state.name, trainer.bandit.position)
        warm_up(trainer.bandit.config, learning=True)

    def _is_ours(self, name: str) -> bool:
        # Rendezvous hashing: when a learner comes or goes, only its own share moves.
        return self._id == max(self._peers, key=lambda peer: hashlib.sha256(f"{peer}/{name}".encode()).digest())

    def _forget(self, name: str) -> None:
        if self._trainers.pop(name, None):
            log.info("No longer learning %s.", name)
        self._leases.pop(name, None)
        self._waiting.discard(name)

    def _suspend(self, state: BanditState, error: Exception) -> None:
        """Stop this bandit's learning for a while, and say why in its status. The others go on."""
        expected = isinstance(error, BanditdError)
        reason = str(error) if expected else f"The learner failed with {type(error).__name__}; see its log."
        log.error("Learning has stopped for %s: %s", state.name, reason, exc_info=not expected)
        self._retry_at[state.name, state.generation] = self._clock() + _RETRY_SECONDS
        lease = self._leases.get(state.name)
        self._forget(state.name)
        if lease:
            with suppress(Fenced, Unavailable):
                status = msgspec.structs.replace(status_of(state), error=reason)
                self._store.leases.publish(lease, msgspec.json.encode(status), status.position, None)
                self._store.leases.renew(lease, release=True)

    def _beat(self) -> None:
        try:
            self._peers = self._store.leases.heartbeat(self._id)
        except Unavailable:
            # Any peer may have died unseen, so try for every bandit. Leases still keep each to one learner.
            self._peers = [self._id]
        for lease in list(self._leases.values()):
            with suppress(Fenced, Unavailable):  # The trainer finds out at its next write.
                self._store.leases.renew(lease)

    def _beat_until(self, done: threading.Event) -> None:
        while not done.wait(LEASE_MS / 4000):
            try:
                self._beat()
            except Exception:  # Without this thread, the learner would hold no lease for long again.
                log.exception("A heartbeat failed.")

    def shut_down(self) -> None:
        give_up = self._clock() + _DRAIN_SECONDS
        while self.step() and self._clock() < give_up:
            pass
        with suppress(Unavailable):
            states, _ = self._store.bandits.reachable_states(list(self._trainers))
            for name, state in states.items():
                with suppress(Fenced, Moving):
                    self._trainers[name].finish(state)

    def _is_needed(self, state: BanditState) -> bool:
        status, soon = status_of(state), state.now + 2000 * _SWEEP_SECONDS
        retention_changed = status.retention_ms != int(self._settings.retention_seconds * 1000)
        is_due = status.wake_at is not None and (status.wake_at < soon or retention_changed)
        return status.position < state.position or is_due
