"""Stops, steps and resumes a bandit. Each is a compare-and-set on its revision, so that it happens once."""

import logging
from contextlib import suppress

from banditd.engine.bandit import Engine
from banditd.engine.rollout.watch import stage_of
from banditd.records.config import BanditConfig
from banditd.service.rollout.changes import next_config, resumed
from banditd.service.rollout.readings import Readings, states_of
from banditd.store.base import BanditState, Full, Stale
from banditd.store.protocols import Store

log = logging.getLogger(__name__)


class Steering:
    """A learner's part, for one bandit."""

    def __init__(self, store: Store, published: Readings) -> None:
        self._store, self._judged = store, 0
        self.readings = published
        self.owes_change = False
        """The store did not take a stop or a step, so this learner or the next must try again."""

    def steer(self, bandit: Engine, state: BanditState) -> None:
        config = bandit.config
        if not (config.guardrails or config.ramping):
            if self.readings.states or self.owes_change:
                self.readings, self.owes_change = Readings(), False
            return
        if bandit.position == self._judged and not self.owes_change:
            return
        states = states_of(bandit.rollout, config)
        self.readings = Readings(stage_of(config), {name: own.model_dump() for name, own in states.items()})
        # Harm that is proven stays proven. But the unread part of the log may hold a reason not to step.
        now, changed = state.clock.as_datetime(state.now), None
        if bandit.position >= state.revision:
            changed = next_config(bandit.rollout, config, states, now, may_step=bandit.position >= state.position)
        self._judged, self.owes_change = bandit.position, changed is not None
        if changed:
            with suppress(Stale, Full):
                _replace(self._store, state, changed)
                self.owes_change = False


def resume(store: Store, state: BanditState, config: BanditConfig) -> bool:
    """False if another process changed the bandit first."""
    try:
        if config.stopped:
            _replace(store, state, resumed(config, state.clock.as_datetime(state.now)))
    except Stale:
        return False
    return True


def _replace(store: Store, state: BanditState, config: BanditConfig) -> None:
    body, event = config.model_dump_json().encode(), config.rollout_events[-1]
    store.bandits.configure(state.name, body, revision=state.revision, reset=False, keep_ms=config.keep_ms)
    level = logging.WARNING if event.kind == "stop" else logging.INFO
    log.log(level, "The rollout of %s (%s): %s", state.name, event.kind, event.reason)
