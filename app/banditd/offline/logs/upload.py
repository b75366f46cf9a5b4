"""Sends a log to a live bandit, no faster than the bandit learns from it."""

import os
import time
from collections.abc import Callable, Iterable, Iterator

import httpx
import msgspec
from pydantic import ValidationError

from banditd.features.flatten import flatten
from banditd.offline.connection import bandit_path, call, server_of
from banditd.offline.logs.base import Log, id_of
from banditd.offline.logs.import_keys import keyed
from banditd.offline.logs.matching import Matching, fetch_known
from banditd.offline.logs.order import reordered
from banditd.offline.logs.reweighed import ReweighedLog
from banditd.offline.logs.sortedness import Sortedness
from banditd.offline.logs.survey import Survey, survey
from banditd.records.errors import BanditdError, Invalid, NotFound, Unavailable, explain
from banditd.records.events import MAX_SLOTS
from banditd.records.limits import Limits
from banditd.records.logged import LoggedArm, LoggedOutcome
from banditd.records.objective import PLAIN_OBJECTIVE

# Live rewards queue behind imported rows, so only a few thousand rows may be waiting for the learner.
_MOST_WAITING, _ROWS_A_CALL = 3000, 500
_POLL_SECONDS, _STALLED_SECONDS = 0.1, 300
# Deciders look for a new model about ten times a second.
_PICK_UP_SECONDS = 0.25
_RESUME = "Run the command again to go on: no row counts twice."


class _Stats(msgspec.Struct):
    imported: int


class _Bandit(msgspec.Struct):
    reward_range: tuple[float, float]
    model_version: int
    stats: _Stats
    learner_error: str | None = None
    objective: dict[str, float] = msgspec.field(default_factory=PLAIN_OBJECTIVE.copy)


class Counts(msgspec.Struct):
    accepted: int
    duplicate: int


class WarmStart:
    def __init__(self, client: httpx.Client, name: str, *, keeps_order: bool = False) -> None:
        self._client, self._name, self._path = client, name, bandit_path(name)
        self._limits = limits_from_environment()
        try:
            self.bandit = self._fetch_bandit()
        except BanditdError as error:
            if error.code != "unknown_bandit":
                raise
            raise NotFound(
                f"{server_of(client)} has no bandit {name}. Create it first, with the policy and reward_range that "
                f"it should have: curl -X PUT{self._key_flag} {server_of(client)}{self._path} -d '{{}}'",
                error.code,
            ) from None
        self._matching = Matching(fetch_known(client, self._path))
        self._sortedness = None if keeps_order else Sortedness()

    @property
    def _key_flag(self) -> str:
        return ' -H "Authorization: Bearer $BANDITD_ADMIN_KEY"' if "authorization" in self._client.headers else ""

    def check(self, log: Log, *, clip: bool) -> Survey:
        """Reads the whole log, and refuses what the server would."""
        weighed = ReweighedLog(log, self.bandit.objective)
        found = survey(weighed, self._limits, self._check_row)
        weighed.check_names(every=False, advice=" Give the bandit an `objective` that names one of them.")
        lowest, highest = self.bandit.reward_range
        if not clip and (found.lowest < lowest or found.highest > highest):
            wider = [min(lowest, found.lowest), max(highest, found.highest)]
            raise Invalid(
                f"The rewards in {log.path} run from {found.lowest:g} to {found.highest:g}, and the reward_range of "
                f"{self._name} is [{lowest:g}, {highest:g}]. Pass --clip to learn them clipped to it, or widen it: "
                f"curl -X PATCH{self._key_flag} "
                f"""'{server_of(self._client)}{self._path}?retrain=true' -d '{{"reward_range": {wider}}}'"""
            )
        return found

    def _check_row(self, outcome: LoggedOutcome) -> None:
        context = flatten(outcome.context, self._limits)
        self._matching.add(outcome, context)
        if self._sortedness:
            self._sortedness.add(outcome, context)
        if outcome.slot >= MAX_SLOTS:
            raise Invalid(f"it is in place {outcome.slot + 1} of its page, and a bandit learns {MAX_SLOTS} at most")

    def notes(self, found: Survey) -> Iterator[str]:
        """How the log will be learned, once it has been checked."""
        yield from self._matching.notes()
        if column := self._sortedness and self._sortedness.sorted_by():
            order = "the order of their times" if found.has_times else "random order"
            yield f"The rows are sorted by {column}, so they are learned in {order}. --keep-order keeps the file's."

    def send(self, log: Log, found: Survey, advance: Callable[[int], None]) -> Counts:
        """Returns once the model that has learned the last row is published."""
        spellings = self._matching.spellings()
        bodies = (
            (row.outcome, msgspec.json.encode({**keys, "outcome": _trimmed(_respelled(row.outcome, spellings))}))
            for keys, row in keyed(log.rows(), log.first_release_readings(), log.contexts_in_keys())
        )
        if not (self._sortedness and self._sortedness.sorted_by()):
            return self._send((body for _, body in bodies), advance)
        with reordered(bodies, found) as read:
            return self._send(read(), advance)

    def _send(self, bodies: Iterable[bytes], advance: Callable[[int], None]) -> Counts:
        self.bandit, total = self._fetch_bandit(), Counts(0, 0)
        before, reported = self.bandit.stats.imported, 0

        def wait_until_learned(rows: int) -> None:
            nonlocal reported
            for imported in self._progress(before + rows):
                done = min(imported - before, total.accepted) + total.duplicate
                advance(done - reported)
                reported = done

        for rows in self._calls(bodies):
            body = b'{"rows":[%b]}' % b",".join(rows)
            try:
                counts = call(self._client, "POST", f"{self._path}/history", Counts, body)
            except BanditdError as error:
                raise BanditdError(f"{error} {_RESUME}" if total.accepted else str(error), error.code) from None
            total = Counts(total.accepted + counts.accepted, total.duplicate + counts.duplicate)
            wait_until_learned(total.accepted - _MOST_WAITING)
        wait_until_learned(total.accepted)
        time.sleep(_PICK_UP_SECONDS)
        return total

    def _calls(self, bodies: Iterable[bytes]) -> Iterator[list[bytes]]:
        # Rows fill at most half of the byte limit, which leaves room for the JSON around them.
        most_rows, most_bytes = min(_ROWS_A_CALL, self._limits.max_batch_items), self._limits.max_batch_bytes // 2
        rows: list[bytes] = []
        size = 0
        for encoded in bodies:
            if rows and (len(rows) == most_rows or size + len(encoded) > most_bytes):
                yield rows
                rows, size = [], 0
            rows.append(encoded)
            size += len(encoded)
        yield rows

    def _progress(self, goal: int) -> Iterator[int]:
        """Polls the server, and yields its count of imported rows until that reaches `goal`."""
        moved = time.monotonic()
        while True:
            last, self.bandit = self.bandit.stats.imported, self._fetch_bandit()
            imported = self.bandit.stats.imported
            if imported < last:
                raise Unavailable(f"{self._name} was reset during the import. {_RESUME}")
            yield imported
            if imported >= goal:
                return
            moved = time.monotonic() if imported > last else moved
            if self.bandit.learner_error or time.monotonic() - moved > _STALLED_SECONDS:
                cause = self.bandit.learner_error or f"No row in {_STALLED_SECONDS} seconds. Is a learner running?"
                raise Unavailable(f"{self._name} is not learning. {cause} {_RESUME}")
            time.sleep(_POLL_SECONDS)

    def _fetch_bandit(self) -> _Bandit:
        return call(self._client, "GET", self._path, _Bandit)


def _respelled(outcome: LoggedOutcome, spellings: dict[str, str]) -> LoggedOutcome:
    if not spellings:
        return outcome
    arms = list(outcome.arms)
    for at, arm in enumerate(arms):
        if name := spellings.get(str(id_of(arm))):
            arms[at] = msgspec.structs.replace(arm, id=name) if isinstance(arm, LoggedArm) else name
    return msgspec.structs.replace(outcome, arms=arms, arm=spellings.get(str(outcome.arm), outcome.arm))


def _trimmed(outcome: LoggedOutcome) -> LoggedOutcome:
    """The outcome without what learning never reads, such as the features of the arms that were not played."""
    arms = [arm if str(id_of(arm)) == str(outcome.arm) else id_of(arm) for arm in outcome.arms]
    propensity = outcome.propensity and min(outcome.propensity, 1.0)
    return msgspec.structs.replace(outcome, arms=arms, propensity=propensity, time=None, probabilities=None)


def limits_from_environment() -> Limits:
    """The server's limits, assuming that this command was given the same BANDITD_MAX_* variables."""
    variables = {name: f"BANDITD_{name.upper()}" for name in Limits.model_fields}
    try:
        return Limits.model_validate({name: os.environ[var] for name, var in variables.items() if var in os.environ})
    except ValidationError as error:
        raise explain(error, "environment") from None
