"""Sends a catalogue to a live bandit, in as many calls as the server's limits ask for."""

from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import urlencode

import httpx
import msgspec

from banditd.offline.catalogue.reader import Catalogue, Item
from banditd.offline.connection import bandit_path, call, server_of
from banditd.records.errors import BanditdError, NotFound, quoted
from banditd.records.limits import Limits

_PAGE = 1000
_UNCHANGED = "Nothing was changed."


class _Listed(msgspec.Struct):
    id: str | int
    min_share: float | None = None
    value: float | None = None


class _Bandit(msgspec.Struct):
    reward_range: tuple[float, float]


class _Page(msgspec.Struct):
    arms: list[_Listed] = []
    campaigns: list[_Listed] = []
    next: str | int | None = None


class Counts(msgspec.Struct):
    added: int = 0
    changed: int = 0
    removed: int = 0
    arm_count: int = 0
    campaign_count: int = 0


class Edit(NamedTuple):
    """One call, which the server applies whole or not at all."""

    upsert: list[Item]
    remove: list[str | int]

    @property
    def size(self) -> int:
        return len(self.upsert) + len(self.remove)

    @property
    def body(self) -> bytes:
        arms = b",".join(item.encoded for item in self.upsert)
        return b'{"upsert":[%b],"remove":%b}' % (arms, msgspec.json.encode(self.remove))


class Upload:
    def __init__(self, client: httpx.Client, name: str, limits: Limits, *, campaigns: bool = False) -> None:
        self._client, self._name, self._limits = client, name, limits
        self._path = f"{bandit_path(name)}/{'campaigns' if campaigns else 'arms'}"
        self._most_bytes = limits.max_body_bytes if campaigns else limits.max_batch_bytes
        try:
            call(client, "GET", f"{bandit_path(name)}/arms?limit=1", _Page)
        except BanditdError as error:
            if error.code != "unknown_bandit":
                raise
            key = ' -H "Authorization: Bearer $BANDITD_ADMIN_KEY"' if "authorization" in client.headers else ""
            raise NotFound(
                f"{server_of(client)} has no bandit {name}. Create it first: "
                f"curl -X PUT{key} {server_of(client)}{bandit_path(name)} -d '{{}}'",
                error.code,
            ) from None

    def plan(self, catalogue: Catalogue, *, sync: bool) -> list[Edit]:
        """The calls to make. What to remove is settled here, so an arm that someone adds later stays."""
        items, source = catalogue.items, catalogue.source
        sets_shares = any(item.has_min_share for item in items.values())
        existing = list(listing(self._client, self._path)) if sync or sets_shares else []
        gone = [arm.id for arm in existing if sync and str(arm.id) not in items]
        if swallowed := next((key for key in map(str, gone) if key in source.enclosed), None):
            raise source.fault(
                source.enclosed[swallowed],
                None,
                f"a quote here closes only after what looks like the row of {quoted(swallowed)}, which --sync would "
                f'remove. Put the cell in quotes, and write its own quote as "". {_UNCHANGED}',
            )
        # Minimum shares are valid only together, so those that are given and taken away share the first call.
        floors = {str(arm.id) for arm in existing if arm.min_share and sets_shares}
        floors |= {key for key, item in items.items() if item.has_min_share}
        changes: list[Item | str | int] = [*items.values(), *gone]
        changes.sort(key=lambda change: str(change.id if isinstance(change, Item) else change) not in floors)
        return list(self._edits(changes))

    def warnings(self, catalogue: Catalogue) -> Iterator[str]:
        """A shop's `cost` is what it pays for an item. As the rule, it would send all traffic to the cheapest."""
        costly = {key: item for key, item in catalogue.items.items() if item.cost > 0}
        if not costly:
            return
        highest = call(self._client, "GET", bandit_path(self._name), _Bandit).reward_range[1]
        keeps_values = any(item.value is None for item in costly.values())
        held = {str(arm.id): arm.value for arm in listing(self._client, self._path)} if keeps_values else {}
        values = {key: held.get(key) if item.value is None else item.value for key, item in costly.items()}
        beyond = [
            costly[key] for key, value in values.items() if costly[key].cost > (1 if value is None else value) * highest
        ]
        if beyond:
            yield (
                f"Warning: 'cost' is beyond any reward in {len(beyond):,} of the arms, such as {quoted(beyond[0].id)}: "
                f"each showing costs {beyond[0].cost:g}, and the highest reward is {highest:g} times the arm's value. "
                "The cheapest arms will take the traffic. Give each arm a 'value'. Or, if this is not the cost of a "
                "showing, rename the column, and clear the rule with an empty 'cost'."
            )

    def check(self, catalogue: Catalogue, edits: list[Edit], advance: Callable[[int], None]) -> Counts:
        """Has the server try these calls, and counts what they would change."""
        total = Counts()
        for edit in edits:
            try:
                total = _sum(total, call(self._client, "PATCH", f"{self._path}?dry_run=true", Counts, edit.body))
            except BanditdError as error:
                raise _located(catalogue, edit, error, _UNCHANGED) from None
            advance(edit.size)
        return total

    def send(self, catalogue: Catalogue, edits: list[Edit], advance: Callable[[int], None]) -> Counts:
        total = Counts()
        for edit in edits:
            try:
                total = _sum(total, call(self._client, "PATCH", self._path, Counts, edit.body))
            except BanditdError as error:
                raise _located(
                    catalogue, edit, error, "The file may be partly loaded. It is safe to load again."
                ) from None
            advance(edit.size)
        return total

    def _edits(self, changes: list[Item | str | int]) -> Iterator[Edit]:
        # Items fill at most half of the byte limit, which leaves room for the JSON around them.
        most_items, most_bytes = self._limits.max_batch_items, self._most_bytes // 2
        edit, filled = Edit([], []), 0
        for change in changes:
            size = len(change.encoded if isinstance(change, Item) else msgspec.json.encode(change))
            if edit.size and (edit.size == most_items or filled + size > most_bytes):
                yield edit
                edit, filled = Edit([], []), 0
            if isinstance(change, Item):
                edit.upsert.append(change)
            else:
                edit.remove.append(change)
            filled += size
        yield edit


def listing(client: httpx.Client, path: str) -> Iterator[_Listed]:
    """Every arm or campaign at `path`, page by page."""
    query: dict[str, str | int] = {"limit": _PAGE}
    while True:
        page = call(client, "GET", f"{path}?{urlencode(query)}", _Page)
        yield from page.arms or page.campaigns
        if page.next is None:
            return
        query["after"] = page.next


def doubtful(edits: list[Edit]) -> list[Edit]:
    """The calls that the server may refuse though the file is sound. A trial costs it as much as the call itself."""
    # Whether the bandit's policy takes values and costs shows in the first call that has any.
    priced = next((edit for edit in edits if any(item.has_price for item in edit.upsert)), None)
    return [edit for edit in edits if edit is priced or any(item.has_other_rules for item in edit.upsert)]


def _sum(total: Counts, more: Counts) -> Counts:
    return Counts(
        total.added + more.added,
        total.changed + more.changed,
        total.removed + more.removed,
        more.arm_count,
        more.campaign_count,
    )


def _located(catalogue: Catalogue, edit: Edit, error: BanditdError, outcome: str) -> BanditdError:
    """The server's refusal, with the line of the first arm that it names."""
    message = str(error)
    named = [(at, item) for item in edit.upsert if (at := message.find(quoted(str(item.id)))) >= 0]
    place = f"{catalogue.source.location(min(named)[1].line)}: " if named else ""
    return BanditdError(f"{place}{message.removesuffix(_UNCHANGED).rstrip()} {outcome}", error.code)
