from typing import Any

from fastapi import Depends, Request
from starlette.types import Receive

from banditd.records.errors import Malformed, TooLarge
from banditd.service.settings import Settings

BYTE_ORDER_MARK = b"\xef\xbb\xbf"


async def read_body(receive: Receive, limit: int, setting: str = "max_body_bytes") -> bytes:
    """The body, whatever its Content-Type: `curl -d` and `sendBeacon` label JSON as other things."""
    parts, size = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise Malformed("The connection closed before the body was complete.")
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        if size > limit:
            raise TooLarge(f"The body is larger than {setting}, {limit} bytes.")
        if not message.get("more_body"):
            return b"".join(parts).removeprefix(BYTE_ORDER_MARK)


def body_within(settings: Settings, setting: str) -> Any:
    async def body(request: Request) -> bytes:
        return await read_body(request.receive, getattr(settings, setting), setting)

    return Depends(body)
