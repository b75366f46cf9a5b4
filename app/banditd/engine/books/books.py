"""A bandit's records as one batch sees them: what was read, overlaid with what the batch has changed so far."""

import hmac
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import msgspec

from banditd.engine.books import ids
from banditd.engine.books.showing import GRACE_MS, Marks, Recommendation, Sheet, Showing
from banditd.engine.books.unit import MOST_BYTES, MOST_COUNTS, MOST_REMEMBERED_ARMS, UnitRecord
from banditd.engine.catalogue.catalogue import Catalogue
from banditd.engine.catalogue.spending import Spending
from banditd.engine.deciding.descriptions import Description
from banditd.engine.deciding.slate import Plan, Slate
from banditd.records import events
from banditd.records.config import BanditConfig
from banditd.records.transaction import ABSENT, Amount, Append, Put, Record, Transaction

encode_record = msgspec.msgpack.Encoder().encode
decode_hold = msgspec.msgpack.Decoder(list[Amount]).decode
_decode_showing = msgspec.msgpack.Decoder(Showing).decode
_decode_recommendation = msgspec.msgpack.Decoder(Recommendation).decode
_decode_sheet = msgspec.msgpack.Decoder(Sheet).decode
_decode_marks = msgspec.msgpack.Decoder(Marks).decode
_decode_unit = msgspec.msgpack.Decoder(UnitRecord).decode
_HISTORY_BYTES = MOST_BYTES // 4


class Unread(Exception):
    """A rule needs these records. Read them, and start the batch again with new books."""

    def __init__(self, *keys: str) -> None:
        self.keys = keys


def keys_of_showing(key: str) -> tuple[str, ...]:
    return (key, sheet[0]) if (sheet := ids.sheet_of(key)) else (key,)


class Books:
    def __init__(
        self,
        name: str,
        config: BanditConfig,
        catalogue: Catalogue,
        records: Mapping[str, Record | None],
        now: int,
        clock: int,
        rows: int = 0,
    ) -> None:
        """`records` has None for a key that was read and not found. `now` is the log's time, and `clock` the machine's,
        by which budgets go. `rows` bounds the number of slots."""
        self.name, self.config, self.now, self.clock = name, config, now, clock
        self.catalogue, self.budgets = catalogue, catalogue.budgets
        self.deadline, self.sticky_ms = now + config.feedback.window_ms, config.sticky_ms
        self.rule = config.rule
        self.metrics = config.metrics
        """With any new name that the batch has accepted."""
        self.transaction = Transaction(revision=0)
        self.changed: dict[str, Any] = {}
        self.described: dict[int, list[Description]] = {}
        """The arms of the offers that were logged. Many decisions share one offer."""
        self._records, self._rows = records, rows
        self._decoded: dict[str, Any] = {}
        self._filed: list[tuple[str, Showing]] = []
        self.liked: list[tuple[str, events.Liked]] = []
        """Each with its unit's digest."""

    # These two cannot be copied or pickled. A `Bandit` can be, and its books never ask for them.
    @cached_property
    def _decode_showing(self) -> Callable[[bytes], Showing]:
        return _decode_recommendation if self.config.history else _decode_showing

    @cached_property
    def _new_ids(self) -> dict[bool, Iterator[str]]:
        """By whether the showing is filed."""
        return {is_filed: ids.new_ids(self.name, self.deadline) for is_filed in (False, True)}

    @cached_property
    def spending(self) -> Spending:
        return Spending(self.budgets, self.clock, self._rows)

    def record(self, key: str) -> Record | None:
        """The transaction then holds only while this record stays as it is."""
        try:
            record = self._records[key]
        except KeyError:
            raise Unread(*keys_of_showing(key)) from None
        self.transaction.versions[key] = record.version if record else ABSENT
        return record

    def need(self, keys: list[str]) -> None:
        """Asks for many records at once."""
        if unread := [key for key in keys if key not in self._records]:
            raise Unread(*unread)

    def showing(self, key: str) -> Showing | None:
        """It may have closed a moment ago."""
        if key not in self._decoded:
            record = self.record(key)
            showing = _placed(self._decode_showing(record.value), record) if record else self._from_sheet(key)
            self._decoded[key] = showing if showing and self.now <= showing.deadline + GRACE_MS else None
        found: Showing | None = self._decoded[key]
        return found

    def _from_sheet(self, key: str) -> Showing | None:
        if not (place := ids.sheet_of(key)):
            return None
        sheet_key, row = place
        if sheet_key not in self._records:
            raise Unread(sheet_key)
        if not (record := self._records[sheet_key]):
            return None
        sheet = self._decoded.get(sheet_key) or self._decoded.setdefault(sheet_key, _decode_sheet(record.value))
        secret = sheet.secrets[row * ids.SECRET_DIGITS : (row + 1) * ids.SECRET_DIGITS]
        if not hmac.compare_digest(secret, key[-ids.SECRET_DIGITS :]):
            return None
        return _placed(self._decode_showing(sheet.rows[row]), record)

    def unit(self, digest: str) -> UnitRecord:
        if (unit := self._decoded.get(key := ids.unit_key(digest))) is None:
            if record := self.record(key):
                unit = _decode_unit(record.value)
                for shown in unit.showings:
                    shown.turn = shown.turn or record.version
                unit.age(self.now)
            unit = self._decoded[key] = unit or UnitRecord()
        found: UnitRecord = unit
        return found

    def marks(self, key: str, showing: Showing) -> Marks:
        if key not in self._decoded:
            record = self.record(key)
            self._decoded[key] = record and _decode_marks(record.value)
        marks: Marks | None = self._decoded[key]
        return marks if marks and marks.deadline == showing.deadline else Marks(showing.deadline, [])

    def keep(self, key: str, value: Showing | UnitRecord | Marks) -> None:
        self.changed[key] = self._decoded[key] = value

    def release(self, key: str) -> Any:
        """Takes a changed record out of the books."""
        self.transaction.versions.pop(key, None)
        del self._decoded[key]
        return self.changed.pop(key)

    def new_id(self, *, is_filed: bool) -> str:
        return next(self._new_ids[is_filed])

    def next_turn(self) -> int:
        """See `OpenShowing.turn`."""
        return 0

    def open(self, key: str, showing: Showing, planned: Plan, slate: Slate, *, is_filed: bool) -> None:
        """One that nothing else in the batch can name is filed on a sheet, which costs a store far less."""
        if is_filed:
            self._filed.append((key, showing))
        else:
            self.keep(key, showing)

    def hold(self, key: str, showing: Showing) -> None:
        """Sets what the learner gives back if the showing closes as it stands now."""
        if showing.charges and showing.doubts is not None:
            seen = showing.seen
            held = [each.refund for each in showing.charges if each.amount and not seen >> each.slot & 1]
            hold_key = ids.hold_key(key, showing.deadline)
            self.changed[hold_key] = Put(hold_key, encode_record(held) if held else b"", showing.deadline)

    def log_decision(self, decision: events.Decision, unit: str) -> int:
        """Returns its `Showing.position`."""
        appends = self.transaction.appends
        appends.append(Append(events.DECISION, self.deadline, events.encode_event(decision), unit))
        self.count("decisions")
        return -len(appends)

    def log_feedback(self, showing: Showing, kind: str, event: events.Reward | events.Activation | None) -> None:
        transaction, position = self.transaction, showing.position
        link = position if position > 0 else -position - 1 - len(transaction.appends)
        transaction.appends.append(Append(kind, link, b"" if event is None else events.encode_event(event)))
        transaction.latest = min(transaction.latest, showing.deadline)

    def liked_entry(self, digest: str, kinds: tuple[int, ...]) -> events.Liked:
        """A run of one unit's events shares an entry. Likes that have no unit say nothing of each other."""
        if digest and self.liked and self.liked[-1][0] == digest:
            entry = self.liked[-1][1]
            # The learner pairs all of an entry's arms, so their number must be bounded.
            if entry.kinds == kinds and len(entry.arms) < MOST_REMEMBERED_ARMS:
                return entry
        self.liked.append((digest, events.Liked(kinds=kinds)))
        return self.liked[-1][1]

    def count(self, stat: str) -> None:
        stats = self.transaction.stats
        stats[stat] = stats.get(stat, 0) + 1

    def closed(self, revision: int) -> Transaction:
        transaction = self.transaction
        transaction.revision = revision
        transaction.appends += [Append(events.LIKED, 0, events.encode_event(each), unit) for unit, each in self.liked]
        transaction.puts = [put_of(key, value) for key, value in self.changed.items()]
        for start in range(0, len(self._filed), ids.SHEET_ROWS):
            transaction.puts.append(self._sheet(self._filed[start : start + ids.SHEET_ROWS]))
        for descriptions in self.described.values():
            transaction.features.update((digest, body) for _, digest, body in descriptions if digest)
        if "spending" in vars(self):
            transaction.ceilings = self.spending.ceilings
        transaction.increments = self.increments
        return transaction

    @property
    def increments(self) -> list[Amount]:
        """One for each counter and period."""
        sums: dict[tuple[str, int], float] = {}
        spent = self.spending.increments if "spending" in vars(self) else []
        for counter, period, amount in (*self.transaction.increments, *spent):
            sums[counter, period] = sums.get((counter, period), 0.0) + amount
        return [Amount(*key, amount) for key, amount in sums.items()]

    def _sheet(self, filed: list[tuple[str, Showing]]) -> Put:
        place = ids.sheet_of(filed[0][0])
        assert place
        sheet = "".join([key[-ids.SECRET_DIGITS :] for key, _ in filed]), [showing for _, showing in filed]
        return Put(place[0], encode_record(sheet), self.deadline + GRACE_MS)


def _placed(showing: Showing, record: Record) -> Showing:
    if showing.position < 0:
        showing.position = record.base - showing.position
    return showing


def put_of(key: str, value: Showing | UnitRecord | Marks | Put) -> Put:
    if isinstance(value, Put):
        return value
    if not isinstance(value, UnitRecord):
        return Put(key, encode_record(value), value.deadline + GRACE_MS)
    while len(data := encode_record(value.stored)) > MOST_BYTES:
        # A history of long ids gives way first, since rewards by unit and caps rest on the rest.
        if len(encode_record((value.liked, value.seen))) > _HISTORY_BYTES:
            value.keep_latest_arms(max(len(value.liked), len(value.seen)) * 3 // 4)
        elif value.showings:
            value.drop_oldest(1 + len(value.showings) // 16)
        else:
            break
    most = MOST_COUNTS
    while len(data) > MOST_BYTES and (most := most // 2):
        value.drop_counts(dict.fromkeys(value.counts, 0), most)
        value.keep_latest_arms(most)
        data = encode_record(value.stored)
    return Put(key, data, expires) if (expires := value.expires) else Put(key, b"")
