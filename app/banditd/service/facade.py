"""All that the service does for a caller, with no word of HTTP. The routes call this and nothing behind it.

The `async` methods use the served models, which belong to the event loop. The others wait for the store, so they
are called on a thread.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing
from typing import Any, TypeVar

import msgspec

from banditd.engine.books.ids import bandit_named_in, digest_of
from banditd.engine.deciding.descriptions import RequestReader
from banditd.records.arms import ArmCounts, ArmEdit, CampaignCounts, CampaignEdit
from banditd.records.config import BanditConfig
from banditd.records.errors import BanditdError, Invalid, Unavailable
from banditd.records.report import GroupQuestion, GroupReport, Question, Report
from banditd.service import units
from banditd.service.admin import models
from banditd.service.admin.arms import change_campaigns, edit_arms
from banditd.service.admin.bandits import Bandits, config_of, unknown_bandit
from banditd.service.admin.exports import Exports, Extent
from banditd.service.admin.imports import import_outcomes
from banditd.service.admin.preconditions import Precondition
from banditd.service.insight.arms import ArmPage, CampaignList, arm_page, campaign_list, shares_of
from banditd.service.insight.decisions import DecisionView, look_up_decision
from banditd.service.insight.report import Reports
from banditd.service.insight.units import UnitView, look_up_unit
from banditd.service.insight.view import BanditList, BanditView, Progress, describe, progress_of
from banditd.service.rollout.steering import resume
from banditd.service.serving.batcher import Answer as Answer
from banditd.service.serving.batcher import gathering as gathering
from banditd.service.serving.counters import Counters
from banditd.service.serving.decider import Decider
from banditd.service.serving.feedback import FeedbackLogger, bandit_of, foreign_id
from banditd.service.serving.follower import Follower
from banditd.service.serving.queues import Queues
from banditd.service.serving.slicing import LIGHT_WORK, Slicer, work_to_read
from banditd.service.settings import Settings
from banditd.store.base import BanditState, Moving

Request = TypeVar("Request")


class Service:
    bandit_of = staticmethod(bandit_of)

    def __init__(self, settings: Settings, counters: Counters) -> None:
        self.settings, self._store = settings, settings.open_store()
        self._bandits = Bandits(self._store, settings)
        self._follower = Follower(self._store, self._bandits)
        self.queues, self.slicer = Queues(settings.max_queued_calls), Slicer()
        self._decider = Decider(self._store, self._follower, settings, self.queues, self.slicer, counters)
        self._feedback = FeedbackLogger(self._store, self._follower, settings, self.queues, self.slicer, counters)
        self._reports, self._exports = Reports(self._store), Exports(self._store)
        self.read_request = RequestReader(settings)
        self.decide, self.take_feedback = self._decider.decide, self._feedback.log
        self.begin_decision, self.begin_feedback = self._decider.begin, self._feedback.begin
        self.preview, self.as_public = self._decider.preview, self._feedback.as_public

    @asynccontextmanager
    async def running(self, *, polls: bool = True) -> AsyncIterator[None]:
        """Unless it `polls` the store, the caller says when to `catch_up`."""
        await self.catch_up()
        following = asyncio.create_task(self._follower.run()) if polls else None
        with closing(self._store), closing(self._feedback), closing(self._decider):
            yield
            if following:
                following.cancel()

    async def catch_up(self) -> None:
        """With the configurations, arms, spend and models that other processes have stored."""
        await self._follower.sync(active_only=False)

    def readiness(self) -> dict[str, str]:
        if not self._follower.is_loaded:
            raise Unavailable("The models are not loaded yet.", "not_ready")
        is_down = self._follower.outage.is_down
        return {"status": "ready", "store": self._store.kind, "store_status": "down" if is_down else "up"}

    async def read_each(
        self, texts: list[msgspec.Raw], read: Callable[[bytes], Request]
    ) -> list[Request | BanditdError]:
        """A bad one fails alone."""

        def attempt(text: msgspec.Raw) -> Request | BanditdError:
            try:
                return read(bytes(text))
            except BanditdError as error:
                return error

        if sum(map(work_to_read, texts)) <= LIGHT_WORK:
            return list(map(attempt, texts))
        with self.queues.heavy:
            return [attempt(text) async for part in self.slicer.slices(texts, work_to_read) for text in part]

    def list_bandits(self, among: Callable[[str], bool]) -> BanditList:
        listing = BanditList(bandits=[], unreadable={})
        for state in self._states(among):
            try:
                listing.bandits.append(self._described(state))
            except (Invalid, Moving) as error:
                listing.unreadable[state.name] = str(error)
        return listing

    def _states(self, among: Callable[[str], bool]) -> list[BanditState]:
        """The others are not read, so no error about them can reach the caller."""
        return sorted(self._store.bandits.states(list(filter(among, self._store.bandits.names()))).values())

    def show(self, name: str, only_if: Precondition | None = None) -> BanditView:
        return self._described(self._bandits.state(name, only_if))

    def _described(self, state: BanditState) -> BanditView:
        config_of(state)  # Words the error, if a later release configured it.
        return describe(self._store, state, self._bandits.catalogues.of(state), self._follower.now())

    def report(self, name: str, question: Question) -> Report:
        return self._reports.of(self._bandits.state(name), question)

    def report_by_group(self, name: str, question: GroupQuestion) -> GroupReport:
        state = self._bandits.state(name)
        return self._reports.by_group(state, question, self._bandits.catalogues.of(state))

    def list_arms(self, name: str, after: str, limit: int, search: str = "") -> ArmPage:
        catalogue = self._bandits.catalogues.of(self._bandits.state(name))
        return arm_page(catalogue, shares_of(self._store, name), self._follower.now(), after, limit, search)

    def edit_arms(self, name: str, edit: ArmEdit, *, dry_run: bool, only_if: Precondition | None = None) -> ArmCounts:
        counts = edit_arms(self._store, self._bandits, name, edit, self.settings, dry_run=dry_run, only_if=only_if)
        self._follower.served.refresh([name])
        return counts

    def list_campaigns(self, name: str) -> CampaignList:
        return campaign_list(self._bandits.catalogues.of(self._bandits.state(name)), self._follower.now())

    def edit_campaigns(
        self, name: str, edit: CampaignEdit, *, dry_run: bool, only_if: Precondition | None = None
    ) -> CampaignCounts:
        counts = change_campaigns(
            self._store, self._bandits, name, edit, self.settings, dry_run=dry_run, only_if=only_if
        )
        self._follower.served.refresh([name])
        return counts

    def progress(self, most: int) -> list[Progress]:
        """Of the busiest bandits."""
        busiest = sorted(self._bandits.states(), key=lambda state: -state.decisions)[:most]
        return [progress_of(self._store, state) for state in busiest]

    def create_if_missing(self, name: str, config: BanditConfig) -> BanditView:
        self._bandits.create_missing({name: config})
        return self._changed(name)

    def put(
        self,
        name: str,
        config: BanditConfig,
        *,
        reset: bool,
        retrain: bool = False,
        only_if: Precondition | None = None,
    ) -> BanditView:
        self._bandits.put(name, config, reset=reset, retrain=retrain, only_if=only_if)
        return self._changed(name)

    def patch(
        self,
        name: str,
        changes: dict[str, Any],
        *,
        reset: bool,
        retrain: bool = False,
        only_if: Precondition | None = None,
    ) -> BanditView:
        self._bandits.patch(name, changes, reset=reset, retrain=retrain, only_if=only_if)
        return self._changed(name)

    def resume(self, name: str) -> BanditView:
        while not resume(self._store, state := self._bandits.state(name), config_of(state)):
            pass
        return self._changed(name)

    def delete(self, name: str, only_if: Precondition | None = None) -> None:
        self._bandits.delete(name, only_if)
        self._follower.served.refresh([name])

    def forget_unit(self, unit: str, among: Callable[[str], bool]) -> units.Forgotten:
        return units.forget(self._store, self._states(among), digest_of(unit, self.settings))

    def merge_unit(self, unit: str, merge: units.Merge, among: Callable[[str], bool]) -> units.Merged:
        return units.merge(self._store, self._states(among), unit, merge.source, self.settings)

    def show_unit(self, unit: str, among: Callable[[str], bool]) -> UnitView:
        return look_up_unit(self._store, self._states(among), unit, digest_of(unit, self.settings))

    def show_decision(self, decision_id: str, bandit: str | None, check: Callable[[str], None]) -> DecisionView:
        """`check` raises if the caller may not use a bandit."""
        if (bandit := bandit or bandit_named_in(decision_id)) is None:
            raise foreign_id(decision_id)
        check(bandit)
        return look_up_decision(self._store, self._bandits.state(bandit), decision_id)

    def export_outcomes(self, name: str, extent: Extent) -> Iterator[bytes]:
        return self._exports.pages(self._bandits.state(name), extent)

    def import_outcomes(self, name: str, body: bytes) -> dict[str, int]:
        state = self._bandits.state(name)
        return import_outcomes(self._store, state, self._bandits.catalogues.of(state), body, self.settings)

    def download_model(self, name: str) -> bytes:
        return models.download(self._store, self._bandits.state(name))

    def upload_model(self, name: str, data: bytes) -> BanditView:
        models.replace(self._store, self._bandits.state(name), data, "upload")
        return self._changed(name)

    def saved_models(self, name: str) -> models.SavedModels:
        return models.listing(self._store, self._bandits.state(name))

    def roll_back(self, name: str, model_version: int | None) -> BanditView:
        models.roll_back(self._store, self._bandits.state(name), model_version)
        return self._changed(name)

    def _changed(self, name: str) -> BanditView:
        """This process decides under a change before its caller hears of it."""
        if (state := self._follower.served.refresh([name]).get(name)) is None:
            raise unknown_bandit(name)
        return self._described(state)
