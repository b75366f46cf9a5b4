"""Downloading, uploading and rolling back a bandit's model. Each goes through the log, in order with the rest."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Literal, TypeVar

from banditd.engine.model.file import read_model
from banditd.records import events
from banditd.records.errors import NotFound, Unavailable
from banditd.records.fields import Record
from banditd.records.state import is_whole
from banditd.service.admin.bandits import config_of
from banditd.service.admin.imports import log_events
from banditd.service.learning.status import status_of
from banditd.service.snapshots.chunks import split
from banditd.service.snapshots.saved_models import read_saved, saved_models
from banditd.store.base import BanditState, EventWrite
from banditd.store.protocols import Store

_LEARNER_WAIT_SECONDS = 30
T = TypeVar("T")


class SavedModelView(Record):
    """A model that the bandit can roll back to."""

    model_version: int
    """Its version."""
    time: datetime
    """When it was saved."""
    reason: str
    """Why it was saved: `schedule`, `download` or `before upload`."""


class SavedModels(Record):
    models: list[SavedModelView]
    """The saved models, newest first."""


def listing(store: Store, state: BanditState) -> SavedModels:
    views = [
        SavedModelView(model_version=each.model_version, time=state.clock.as_datetime(each.time), reason=each.reason)
        for each in saved_models(store, state.name)
    ]
    return SavedModels(models=views)


def download(store: Store, state: BanditState) -> bytes:
    (position,) = log_events(store, state, [EventWrite(events.SAVE, b"")])

    def saved_file() -> bytes | None:
        newest = next(iter(saved_models(store, state.name)), None)
        data = read_saved(store, state.name, newest) if newest and newest.position >= position else b""
        return data if is_whole(data) else None

    if data := _wait_for(saved_file):
        return data
    raise Unavailable("The learner has not saved the model: it is behind, or not running.", "learner_unavailable")


def replace(store: Store, state: BanditState, data: bytes, reason: Literal["upload", "rollback"]) -> None:
    """Returns once the model is published, or with the change logged for a learner that is not there yet."""
    read_model(data, config_of(state))
    parts = [log_events(store, state, [EventWrite(events.MODEL_PART, part)])[0] for part in split(data)]
    change = events.encode_event(events.ModelChange(parts, reason))
    (position,) = log_events(store, state, [EventWrite(events.MODEL, change)])
    _wait_for(lambda: all(status_of(now).position >= position for now in store.bandits.states([state.name]).values()))


def roll_back(store: Store, state: BanditState, model_version: int | None) -> None:
    for saved in saved_models(store, state.name):
        if model_version in (None, saved.model_version):
            return replace(store, state, read_saved(store, state.name, saved), "rollback")
    raise NotFound(
        f"{state.name} keeps no such model. GET /bandits/{state.name}/models lists those it has.", "unknown_model"
    )


def _wait_for(check: Callable[[], T]) -> T:
    give_up = time.monotonic() + _LEARNER_WAIT_SECONDS
    while not (result := check()) and time.monotonic() < give_up:
        time.sleep(0.05)
    return result
