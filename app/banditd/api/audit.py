"""Logs who changed what."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import Request

from banditd.api.keys.key import ANYONE, Key
from banditd.records.errors import quoted

log = logging.getLogger(__name__)

_FLAGS = ("reset", "retrain", "dry_run")


@contextmanager
def audited(key: Key, change: str) -> Iterator[None]:
    """A failure is logged too, since the store may have made a change that it could not confirm."""
    result = "interrupted"
    try:
        yield
        result = "done"
    except Exception as error:
        result = f"failed with {getattr(error, 'code', type(error).__name__)}"
        raise
    finally:
        if key is not ANYONE:
            log.info("Key %s: %s: %s.", key.name, quoted(change, 200), result)


def change_in(request: Request) -> str:
    """Its method, route and bandit. A unit's id is left out, since it is a person's."""
    path = request.scope["route"].path_format.replace("{name}", request.path_params.get("name", ""))
    flags = "&".join(f"{flag}={request.query_params[flag]}" for flag in _FLAGS if flag in request.query_params)
    return f"{request.method} {path}?{flags}" if flags else f"{request.method} {path}"
