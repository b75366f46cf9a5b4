"""Import: outcomes from another log, taken into a bandit's own. Its route is /history."""

import hashlib

import msgspec

from banditd.engine.books.ids import digest_of
from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.deciding.offer import check_id_length, make_offer
from banditd.features.flatten import flatten
from banditd.records import events, logged
from banditd.records.config import BanditConfig
from banditd.records.errors import Conflict, Invalid, Malformed, NewerFormat, quoted
from banditd.records.limits import Limits
from banditd.records.logged import LoggedArm, LoggedOutcome
from banditd.records.objective import PLAIN
from banditd.service.admin.bandits import Bandits, config_of
from banditd.store.base import BanditState, EventWrite, Stale
from banditd.store.protocols import Store

_LARGEST_SIGNAL = 100


class HistoryRow(msgspec.Struct, forbid_unknown_fields=True):
    """One outcome to import."""

    key: str
    """Your id for the row. A row whose key was imported before is a duplicate, until the bandit is reset."""
    outcome: LoggedOutcome
    """The outcome, in the form of an export."""
    former_key: str | None = None
    """Another key under which the row may have been imported before. It is looked for, and not kept."""


class History(msgspec.Struct, forbid_unknown_fields=True):
    rows: list[HistoryRow]
    """The outcomes to learn from."""


def import_outcomes(store: Store, state: BanditState, listed: Catalogue, body: bytes, limits: Limits) -> dict[str, int]:
    try:
        rows = msgspec.json.decode(body, type=History).rows
    except msgspec.ValidationError as error:
        raise Invalid(f"{error}.") from None
    except (ValueError, RecursionError):
        raise Malformed("The body is not valid JSON.") from None
    if len(rows) > limits.max_batch_items:
        raise Invalid(f"There are {len(rows)} rows; max_batch_items is {limits.max_batch_items}.", "limit_exceeded")
    config = config_of(state)
    writes = []
    for index, row in enumerate(rows):
        try:
            check_id_length(row.key, "The key", limits)
            event = events.encode_event(_imported(row.outcome, listed, config, limits))
            unit = "" if row.outcome.unit is None else digest_of(row.outcome.unit, limits)
        except (Invalid, NewerFormat) as error:
            raise Invalid(f"Row {index}: {error}", error.code) from None
        if row.outcome.origin != state.origin:  # Otherwise the bandit learned it when it happened.
            former_key = _digest(row.former_key) if row.former_key else b""
            writes.append(EventWrite(events.IMPORTED, event, _digest(row.key), former_key, unit))
    if metrics := [name for row in rows for name in row.outcome.metrics or () if name not in (PLAIN, *config.metrics)]:
        Bandits(store, limits).add_metrics(state.name, BanditConfig.from_fields({"metrics": metrics}).metrics)
    accepted = sum(map(bool, log_events(store, state, writes)))
    return {"accepted": accepted, "duplicate": len(rows) - accepted}


def _digest(key: str) -> bytes:
    return hashlib.blake2b(key.encode(), digest_size=12).digest()


def log_events(store: Store, state: BanditState, writes: list[EventWrite]) -> list[int]:
    try:
        return store.log.append(state.name, state.generation, writes)
    except Stale:
        raise Conflict(f"{state.name} was reset or deleted during this call. Send it again.") from None


def _imported(outcome: LoggedOutcome, listed: Catalogue, config: BanditConfig, limits: Limits) -> events.Imported:
    if outcome.format > logged.FORMAT:
        raise NewerFormat("It", outcome.format, logged.FORMAT)
    offer = make_offer([arm.id if isinstance(arm, LoggedArm) else arm for arm in outcome.arms], limits)
    if str(outcome.arm) not in offer.ids:
        raise Invalid(f"The arm {quoted(outcome.arm)} is not among its arms.")
    if outcome.propensity is not None and not 0 < outcome.propensity <= 1:
        raise Invalid("A propensity is above 0 and at most 1.")
    if not 0 <= outcome.slot < events.MAX_SLOTS:
        raise Invalid(f"A slot is from 0 to {events.MAX_SLOTS - 1}.")
    arm = offer.ids.index(str(outcome.arm))
    own = outcome.arms[arm]
    features = own.features if isinstance(own, LoggedArm) else None
    if features is None and (body := listed.describe(offer.ids[arm]).body):
        features = msgspec.json.decode(body)
    flatten(features, limits, "arm")
    flatten(outcome.context, limits)
    # A bandit without history never offers an arm with these, so its model must not come to rely on them.
    signals = own.signals if config.history and isinstance(own, LoggedArm) else []
    if any(abs(signal) > _LARGEST_SIGNAL for signal in signals):
        raise Invalid(f'A value in an arm\'s "history" is between -{_LARGEST_SIGNAL} and {_LARGEST_SIGNAL}.')
    return events.Imported(
        outcome.context,
        list(offer.ids),
        arm,
        features,
        outcome.drawn_propensity,
        outcome.reward,
        outcome.slot,
        outcome.metrics,
        outcome.unit,
        signals,
    )
