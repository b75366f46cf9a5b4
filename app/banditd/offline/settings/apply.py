"""Carries out a plan. Each call names the tag that the one before left, so nobody else's change is overwritten."""

from collections.abc import Callable, Iterator
from typing import Any

import httpx
import msgspec

from banditd.offline.connection import bandit_path
from banditd.offline.settings.definition import Definition, Fields, fetch, tagged_call
from banditd.offline.settings.plan import Changes, Plan, after, changes_between, plan_for
from banditd.policies.registry import policy_type
from banditd.records.config import MODEL_SETTINGS
from banditd.records.errors import BanditdError, PreconditionFailed
from banditd.records.limits import Limits

_TRIES = 4
_encode = msgspec.json.encode
Call = tuple[str, str, bytes, int]
"""A method, a path, a body, and how many arms it edits."""


def planned(client: httpx.Client, name: str, wanted: Definition) -> Plan:
    try:
        return plan_for(name, wanted, fetch(client, name))
    except BanditdError as error:
        if error.code != "unknown_bandit":
            raise
        return plan_for(name, wanted, None)


def carry_out(client: httpx.Client, shown: Plan, flag: str, limits: Limits, advance: Callable[[int], None]) -> None:
    """`flag` is the query that allows a new model. A pause or a step of a ramp that comes between is worked around."""
    plan, has_begun = shown, False
    for _ in range(_TRIES):
        guard = {"If-Match": plan.present.tag} if plan.present else {"If-None-Match": "*"}
        try:
            for method, path, body, size in _calls(plan, flag, limits):
                guard, has_begun = {"If-Match": tagged_call(client, method, path, body, guard)[1]}, True
                advance(size)
            return
        except BanditdError as error:
            if error.code != PreconditionFailed.code:
                message = str(error).removesuffix(" Nothing was changed.")
                raise BanditdError(f"{message} {_outcome(plan, has_begun)}", error.code) from None
        plan = planned(client, shown.name, shown.wanted)
        if not plan.is_part_of(shown):
            break
    raise PreconditionFailed(
        f"Someone else changed {shown.name} meanwhile, and their change was kept. {_outcome(plan, has_begun)} "
        "See with --dry-run what the file would change now."
    )


def _outcome(plan: Plan, has_begun: bool) -> str:
    return (
        f"{plan.name} has only a part of the changes, and applying the file again makes the rest."
        if has_begun
        else f"No change to {plan.name} was confirmed."
    )


def _calls(plan: Plan, flag: str, limits: Limits) -> Iterator[Call]:
    """A campaign comes before its arms and goes after them, so that no arm is shown without its budget."""
    path, present = bandit_path(plan.name), plan.present.campaigns if plan.present else {}
    fields = {name: new for name, (_, new) in plan.settings.items()}
    if plan.present and "policy" in fields:  # PATCH merges parameters.
        old, new = plan.settings["policy"]
        fields["policy"] = dict.fromkeys(old if old["name"] == new["name"] else ()) | new
    campaigns = after(present, plan.campaigns)
    if any(new for _, new in plan.campaigns.values()):
        fields["campaigns"] = list((present | campaigns).values())
    query = flag if fields.keys() & MODEL_SETTINGS else ""
    settings = [("PATCH" if plan.present else "PUT", path + query, _encode(fields), 0)] * bool(fields)
    if fields.get("ramp") and (rollout := plan.wanted.settings.get("rollout", 1)) < fields["ramp"]["steps"][0]:
        settings.append(("PATCH", path, _encode({"rollout": rollout}), 0))  # New steps have moved it to the first.
    edits = (("PATCH", f"{path}/arms", body, size) for body, size in _edits(plan.arms, limits))
    # A policy that cannot weigh values and costs is refused while any arm still has one.
    had_prices = any(old and old.keys() & {"value", "cost"} for old, _ in plan.arms.values())
    arms_go_first = had_prices and "policy" in fields and not policy_type(fields["policy"]["name"]).weighs_worth
    for calls in (edits, settings) if arms_go_first else (settings, edits):
        yield from calls
    if present.keys() - campaigns.keys():
        yield "PATCH", path, _encode({"campaigns": list(campaigns.values())}), 0


def _edits(arms: Changes, limits: Limits) -> Iterator[tuple[bytes, int]]:
    def turn(change: tuple[Any, Any]) -> int:
        # Minimum shares are valid only together. Removals come last, so that there is always an arm to show.
        return 0 if any(side and "min_share" in side for side in change) else 1 if change[1] else 2

    edit: dict[str, list[msgspec.Raw]] = {"upsert": [], "remove": []}
    count = filled = 0
    for old, new in sorted(arms.values(), key=turn):
        item = _encode(_upsert(old, new) if new else old["id"])
        # Items fill at most half of the byte limit, which leaves room for the JSON around them.
        if count and (count == limits.max_batch_items or filled + len(item) > limits.max_batch_bytes // 2):
            yield _encode(edit), count
            edit, count, filled = {"upsert": [], "remove": []}, 0, 0
        edit["upsert" if new else "remove"].append(msgspec.Raw(item))
        count, filled = count + 1, filled + len(item)
    if count:
        yield _encode(edit), count


def _upsert(old: Fields | None, new: Fields) -> Any:
    """The server merges fields, and a budget's parts. A null clears one."""
    if old is None:
        return new if len(new) > 1 else new["id"]
    fields = {name: value for name, (_, value) in changes_between(old, new).items()}
    if fields.get("budget"):
        fields["budget"] = dict.fromkeys(old.get("budget", ())) | fields["budget"]
    return {"id": new["id"], **fields}
