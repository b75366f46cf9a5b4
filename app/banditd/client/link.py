"""Posts to the service, retrying within one deadline."""

import asyncio
import json
import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

import httpx

from banditd.client.errors import ServiceError, Unreachable
from banditd.client.pool import Pool

T = TypeVar("T")

_PAUSES = (0.0, 0.02, 0.1)
_NOT_OURS = "The reply is not one of banditd's. Check the URL, and any proxy on the way."


@dataclass
class Attempts:
    sent: int = 0
    """How many may have reached the service."""


class Link:
    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        key = (api_key or "").strip()
        try:
            address = httpx.URL(url)
        except (httpx.InvalidURL, UnicodeError):  # Its message may quote a password.
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
            raise ValueError("The URL must be an address such as http://127.0.0.1:8000.")
        if not 0 < timeout < math.inf:
            raise ValueError(f"The timeout must be a number of seconds above 0, not {timeout}.")
        # The HTTP library would refuse such a header with a message that shows the key.
        if not key.isprintable():
            raise ValueError("The API key holds a line break or another control character.")
        headers = {b"content-type": b"application/json"}
        if key:
            headers[b"authorization"] = f"Bearer {key}".encode()
        self.timeout = timeout
        self._pool = Pool(address, headers, timeout)

    async def close(self) -> None:
        await self._pool.close()

    async def post(
        self,
        path: str,
        fields: Mapping[str, object],
        read: Callable[[Any], T],
        *,
        repeatable: bool = True,
        attempts: Attempts | None = None,
    ) -> T:
        """A request that is not `repeatable` is tried again only while it has not left this machine."""
        given = {name: value for name, value in fields.items() if value is not None}
        body = json.dumps(given, allow_nan=False, default=_as_json)
        attempts = attempts or Attempts()
        try:
            # httpx times each read alone, so a reply that drips would never time out there.
            async with asyncio.timeout(self.timeout):
                for pause in _PAUSES:
                    await asyncio.sleep(pause * random.uniform(0.5, 1))
                    try:
                        return _answer(await self._send(path, body, attempts), read)
                    except Unreachable as error:
                        failure = error
                        # An overloaded service refuses a call before it begins, so there is nothing to void.
                        attempts.sent -= error.code == "overloaded"
                    if attempts.sent and not repeatable:
                        break
        except TimeoutError:
            failure = Unreachable("timeout", f"No answer to {path} within {self.timeout:g} s.")
        raise failure

    async def _send(self, path: str, body: str, attempts: Attempts) -> httpx.Response:
        attempts.sent += 1
        try:
            return await self._pool.post(path, body)
        except httpx.TimeoutException:
            raise TimeoutError from None
        except httpx.RequestError as error:
            attempts.sent -= isinstance(error, httpx.ConnectError)
            raise Unreachable("unreachable", f"No answer to {path}: {error!r}.") from error


def _as_json(value: object) -> object:
    """What databases and data frames hand out in place of numbers, strings and lists."""
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, set | frozenset):
        # A request that is repeated from another process must be the same request.
        return sorted(value, key=str)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A value of type {type(value).__name__} cannot be sent. Turn it into a number or a string.")


def _answer(response: httpx.Response, read: Callable[[Any], T]) -> T:
    try:
        reply = response.json()
        if response.is_success:
            return read(reply)
        code, message = reply["error"]["code"], reply["error"]["message"]
    except (ValueError, LookupError, TypeError, AttributeError):
        code, message = "unexpected_reply", f"HTTP {response.status_code}. {_NOT_OURS}"
    raise (ServiceError if response.is_client_error else Unreachable)(code, message, response.status_code)
