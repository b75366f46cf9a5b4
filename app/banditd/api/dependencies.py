"""What the FastAPI routes do before their own work."""

from typing import Any

from fastapi import Depends, Request

from banditd.api.access import Access, Rank
from banditd.api.body import read_body
from banditd.service.settings import Settings


def key_check(settings: Settings, *, to_read: Rank) -> Any:
    """Every method but GET takes the admin key."""
    access = Access(settings)

    async def check_key(request: Request) -> None:
        access.require(request.scope, to_read if request.method == "GET" else Rank.ADMIN)

    return Depends(check_key)


def body_within(settings: Settings, setting: str) -> Any:
    async def body(request: Request) -> bytes:
        return await read_body(request.receive, getattr(settings, setting), setting)

    return Depends(body)
