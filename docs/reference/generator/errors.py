"""errors.md, from the list of error codes and the constants that set limits."""

from collections.abc import Iterator

from banditd.api.error_codes import ERROR_CODES
from banditd.engine.books import people, unit
from banditd.engine.catalogue.catalogue import LARGE
from banditd.policies.registry import MAX_MODEL_BYTES
from banditd.records import objective
from banditd.records.events import MAX_SLOTS
from banditd.records.fields import BANDIT_NAME
from banditd.records.limits import Limits
from banditd.server import connections, descriptors

from .markdown import described, from_help, table

_DAY_MS = 86_400_000
_PATIENCE = f"{descriptors.PATIENCE_SECONDS} seconds"
_FIXED = {
    "A bandit's name": f"Must match `{BANDIT_NAME}`",
    "Slots in a slate": f"{MAX_SLOTS}",
    "Metrics of a bandit, besides `reward`": f"{objective.MAX_METRICS}",
    "A metric's name": f"{objective._LONGEST_NAME} printable characters",
    "Arms that `GET /bandits/{name}` shows": f"{LARGE:,}",
    "The size to which a policy's parameters let its model grow": f"{MAX_MODEL_BYTES >> 20} MiB",
}
_REMEMBERED = {
    "Open decisions": f"{unit.MOST_SHOWINGS:,}",
    "Reward ids": f"{unit.MOST_REWARD_IDS:,}, for {unit.REWARD_ID_MS // _DAY_MS} days",
    "Event ids": f"{unit.MOST_EVENT_IDS:,}, for as long as its history, or else as long as reward ids",
    "Likes": f"{unit.MOST_REMEMBERED_ARMS:,}, until {unit.HISTORY_MS // _DAY_MS} days after its last activity",
    "Counts under caps": f"{unit.MOST_COUNTS:,}",
    "Units merged into it": f"{people._MOST_LINKS:,}",
}
_OF_CONNECTIONS = {
    f"{connections.MAX_HEAD_BYTES >> 10} KiB of URL and headers": "`headers_too_large`",
    f"{_PATIENCE} for a request's headers, from connecting or from the last answer": "The connection is closed.",
    f"{_PATIENCE} for each {connections._LEAST_BODY_BYTES >> 10} KiB of a body": "`request_timeout`",
    f"{_PATIENCE} in which the client reads none of its answer": "The connection is closed.",
    f"As many connections as a worker has file descriptors, up to {descriptors._WANTED[0]:,}, less up to "
    f"{descriptors._MOST_KEPT_FOR_STORE:,} for the store": "The longest idle one gets `too_many_connections`.",
}


def page() -> Iterator[str]:
    yield "# Errors"
    yield (
        'Every error is `{"error": {"code": "...", "message": "..."}}`. Branch on the code; the message is for people. '
        "Retry only where the table says so. A 503 has a `Retry-After` header, in seconds."
    )
    rows = [
        (str(error.status), f"`{code}`", "yes" if error.can_retry else "no", described(code, error.meaning))
        for code, error in ERROR_CODES.items()
    ]
    yield table(("Status", "Code", "Retry", "Meaning"), rows)
    yield (
        'A 200 may still have counted for nothing. `/decide` can answer `"logged": false`, and '
        "[`/reward`](routes.md#post-reward) can answer `duplicate` or `unmatched` in place of `accepted`. "
        "In a batch, each request has its own result or error."
    )
    yield "## Limits"
    yield "These are [server settings](server-settings.md), so you can raise them. A refusal names the setting."
    fields = Limits.model_fields
    settings = [
        (f"`{name}`", f"{field.default:,}", described(name, field.description)) for name, field in fields.items()
    ]
    yield table(("Setting", "Default", "Meaning"), [(*row[:2], from_help(row[2])) for row in settings])
    yield "These are fixed. The bounds of single fields stand beside those fields."
    yield table(("What", "Limit"), list(_FIXED.items()))
    yield "### What a bandit keeps of one unit"
    yield "Older ones are forgotten. So a reward or an event that is sent again after that counts again."
    yield table(("What", "The latest"), list(_REMEMBERED.items()))
    yield "### Connections"
    yield table(("Limit", "Beyond it"), list(_OF_CONNECTIONS.items()))
