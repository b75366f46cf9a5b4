"""A decider's copy of the bandits: each one's configuration and latest serving model."""

import itertools
import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.offering import warm_up_shortlists
from banditd.engine.deciding.shares import Shares
from banditd.engine.history.recommender import Recommender
from banditd.engine.model.model import Model
from banditd.engine.model.rehearsal import rehearse, take_over, warm_up
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError, Unavailable
from banditd.records.state import unpack
from banditd.service.catalogues import Catalogues
from banditd.service.learning.status import Status, status_of
from banditd.store.base import MODEL, RECOMMENDER, BanditState, Moving
from banditd.store.protocols import Store

log = logging.getLogger(__name__)


@dataclass
class Notes:
    """What this process has found out about one bandit's part of the store."""

    lead: int = 0
    """By how much the log's time is ahead of the machine's clock."""
    stored_features: dict[str, float] = field(default_factory=dict)
    """When it last wrote each digest's features."""


class Served(NamedTuple):
    name: str
    generation: int
    revision: int
    config: BanditConfig
    catalogue: Catalogue
    shares: Shares
    model: Model
    model_time: int
    notes: Notes
    recommender: Recommender = Recommender.blank()
    recommended: int = 0
    """As in the learner's status."""


class ServedBandits:
    """`refresh` runs off the event loop and swaps whole entries, so a request never sees half a change."""

    def __init__(self, store: Store, catalogues: Catalogues) -> None:
        self._store, self._catalogues = store, catalogues
        self._served: dict[str, Served] = {}
        self._warm: set[str] = set()
        self._reported: dict[str, tuple[int, int]] = {}
        self._turns, self._swapping = itertools.count(), threading.Lock()
        self._swapped_in: dict[str, int] = {}  # For each name, the number of the refresh that last changed it.
        self.get = self._served.get

    def refresh_all(self, *, active_only: bool) -> tuple[dict[str, BanditState], dict[str, Unavailable]]:
        """The states, and the error of each bandit that is out of reach and so is served as it was."""
        names = self._store.bandits.names(active_only=active_only)
        if not active_only:
            with self._swapping:
                self._swapped_in = {name: self._swapped_in[name] for name in self._served}
            names = list({*names, *self._served.copy()})
        turn = next(self._turns)
        states, failures = self._store.bandits.reachable_states(names)
        return states, failures | self._load([name for name in names if name not in failures], states, turn)

    def refresh(self, names: Sequence[str]) -> dict[str, BanditState]:
        turn = next(self._turns)
        states = self._store.bandits.states(names)
        for failure in self._load(names, states, turn).values():
            raise failure
        return states

    def _load(self, names: Sequence[str], states: dict[str, BanditState], turn: int) -> dict[str, Unavailable]:
        """Returns the errors of those that are moving, which must not keep the others from loading."""
        moving: dict[str, Unavailable] = {}
        for name in names:
            if name not in states:
                self._swap(name, None, turn)
                self._reported.pop(name, None)
                self._catalogues.forget(name)
                continue
            try:
                state = states[name]
                status = status_of(state)
                self._swap(name, self._with_model(self._with_arms(state, status), state, status), turn)
            except Moving as error:
                moving[name] = error
            except Unavailable:
                raise
            except Exception as error:
                self._report(states[name], error)
        return moving

    def _swap(self, name: str, served: Served | None, turn: int) -> None:
        """Refreshes overlap, and one that began before a change must not undo one that began after it."""
        with self._swapping:
            if turn < self._swapped_in.get(name, turn):
                return
            if served:
                self._served[name], self._swapped_in[name] = served, turn
            elif self._served.pop(name, None):
                self._swapped_in[name] = turn

    def _with_arms(self, state: BanditState, status: Status) -> Served:
        served, catalogue = self._configured(state), self._catalogues.of(state)
        if served.recommended != status.recommended:
            served = self._with_recommender(served, state)._replace(recommended=status.recommended)
        elif catalogue is served.catalogue:
            return served
        warm_up_shortlists(served.config, catalogue, served.recommender)
        return served._replace(catalogue=catalogue)

    def _with_recommender(self, served: Served, state: BanditState) -> Served:
        data = self._store.blobs.get(state.name, RECOMMENDER) or b""
        try:
            return served._replace(recommender=Recommender.restored(unpack(data, f"The recommender of {state.name}")))
        except BanditdError as error:
            self._report(state, error)
            return served

    def withhold_budgets(self, now: int) -> None:
        for served in list(self._served.values()):
            served.catalogue.budgets.uncounted.read_failed(now)

    def _configured(self, state: BanditState) -> Served:
        present = self._served.get(state.name)
        if present and (present.generation, present.revision) == (state.generation, state.revision):
            present.notes.lead = state.clock.lead
            return present
        config = BanditConfig.from_json(state.config).as_served()
        if config.policy.name not in self._warm:
            warm_up(config, learning=False)
            self._warm.add(config.policy.name)
        if present and present.generation == state.generation:
            served = present._replace(revision=state.revision, config=config, notes=Notes(state.clock.lead))
            warm_up_shortlists(config, served.catalogue, served.recommender)
            return served
        arms, shares = (present.catalogue, present.shares) if present else (Catalogue(), Shares())
        model, notes = Model(config, state.generation), Notes(state.clock.lead)
        return Served(state.name, state.generation, state.revision, config, arms, shares, model, 0, notes)

    def _with_model(self, served: Served, state: BanditState, status: Status) -> Served:
        model_time = status.model_time
        if model_time in (0, served.model_time):
            return served
        data = self._store.blobs.get(state.name, MODEL)
        try:
            saved = unpack(data or b"", f"The serving model of {state.name}")
            if saved["generation"] != state.generation:
                return served
            model = Model.restored(saved["model"], served.config, state.generation)
            rehearse(model)
            take_over(model, served.model, served.catalogue)
        except Exception as error:
            self._report(state, error)
            return served._replace(model_time=model_time)
        return served._replace(model=model, model_time=model_time)

    def _report(self, state: BanditState, error: Exception) -> None:
        if self._reported.get(state.name) != (state.generation, state.revision):
            log.error("Cannot load the latest of %s, so it is served as it was: %s", state.name, error)
        self._reported[state.name] = state.generation, state.revision
