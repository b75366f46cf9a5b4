"""What defines a bandit, in one spelling whether it comes from a file or from a server."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import httpx
import msgspec

from banditd.offline.connection import answered, bandit_path, call, decoded, server_of
from banditd.policies.registry import spelled_out
from banditd.records.config import SERVICE_FIELDS, BanditConfig
from banditd.records.errors import Conflict, Invalid, quoted

Fields = dict[str, Any]
SETTINGS = [name for name in BanditConfig.model_fields if name not in ("arms", "campaigns", *SERVICE_FIELDS)]
_MEASURED = "spent", "share", "resting"
_PAGE, _TRIES = 5000, 3


class Definition(NamedTuple):
    """No object in it holds a null."""

    settings: Fields
    campaigns: dict[str, Fields] | None
    arms: dict[str, Fields] | None
    """Both by id. None where a file does not name them."""


class Deployed(NamedTuple):
    """A bandit on a server, at one moment."""

    settings: Fields
    campaigns: dict[str, Fields]
    arms: dict[str, Fields]
    tag: str
    has_learned: bool
    is_stopped: bool


class _Page(msgspec.Struct):
    arms: list[Fields]
    next: str | None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _by_id(listed: Iterable[Any]) -> dict[str, Fields]:
    by_id: dict[str, Fields] = {}
    for each in listed:
        fields = _without_nulls(each) if isinstance(each, dict) else {"id": each}
        if (id := str(fields["id"])) in by_id:
            raise Invalid(f'The arm {quoted(id)} is listed twice. List it once; 7 and "7" are one arm.')
        by_id[id] = {name: value for name, value in fields.items() if name not in _MEASURED}
    return by_id


def _settings_of(config: BanditConfig) -> Fields:
    fields = config.model_copy(update={"policy": spelled_out(config.policy)}).model_dump_json(include=set(SETTINGS))
    settings: Fields = _without_nulls(msgspec.json.decode(fields))
    return settings


def definition_of(config: BanditConfig) -> Definition:
    """A file's. It has a rollout only if the file names one."""
    named = config.model_fields_set
    if owned := sorted(named.intersection(SERVICE_FIELDS)):
        raise Invalid(f"Only the service sets {owned[0]}. Take it out of the file.")
    settings = {name: value for name, value in _settings_of(config).items() if name != "rollout" or name in named}
    lists = msgspec.json.decode(config.model_dump_json(include={"campaigns", "arms"}))
    return Definition(settings, *(_by_id(lists[name]) if name in named else None for name in ("campaigns", "arms")))


def fetch(client: httpx.Client, name: str) -> Deployed:
    path = bandit_path(name)
    for _ in range(_TRIES):
        view, tag = tagged_call(client, "GET", path)
        if (arms := view["arms"]) is None:
            arms = _all_arms(client, path)
            if tagged_call(client, "GET", path)[1] != tag:
                continue
        config = BanditConfig.from_fields({field: view[field] for field in SETTINGS if field in view})
        has_learned = bool(view["stats"]["decisions"] or view["model_version"])
        lists = _by_id(view["campaigns"]), _by_id(arms)
        return Deployed(_settings_of(config), *lists, tag, has_learned, bool(view.get("stopped")))
    raise Conflict(f"Bandit {name} changed each time that its arms were read. Try again when its edits have ended.")


def _all_arms(client: httpx.Client, path: str) -> list[Fields]:
    arms, page = list[Fields](), _Page([], "")
    while page.next is not None:
        page = call(client, "GET", f"{path}/arms?{httpx.QueryParams(limit=_PAGE, after=page.next)}", _Page)
        arms += page.arms
    return arms


def tagged_call(
    client: httpx.Client, method: str, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
) -> tuple[Fields, str]:
    """The answer, and the bandit's tag."""
    with answered(client, method, path):
        reply = client.request(method, path, content=body, headers=headers)
    fields = decoded(client, method, path, reply, Fields)
    if "etag" not in reply.headers:
        raise Invalid(f"{server_of(client)} sent no ETag. Upgrade it, or let that header through its proxy.")
    # A proxy that compresses an answer marks its tag as weak.
    return fields, reply.headers["etag"].removeprefix("W/")
