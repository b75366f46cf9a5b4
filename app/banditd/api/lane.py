"""The whole app, with a second way in: a protocol that knows of it can hand over ordinary traffic without ASGI."""

from starlette.types import Receive, Scope, Send

from banditd.api.hosts import HostCheck
from banditd.api.traffic import TrafficRoutes
from banditd.service.settings import Settings

_LARGEST_BODY = 64 << 10
# Each of these asks for something that only the whole app does.
_UNUSUAL_HEADERS = frozenset({b"origin", b"expect", b"transfer-encoding"})


class Lane:
    def __init__(self, app: HostCheck, traffic: TrafficRoutes, settings: Settings) -> None:
        self.begin, self._app = traffic.begin, app
        self._paths = {path.encode(): path for path in traffic.singles}
        self.headers = b"vary: Origin\r\n" if settings.listed_origins else b""
        """What the app's middleware adds to every answer."""
        self._largest = min(_LARGEST_BODY, settings.max_body_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    def path_of(self, url: bytes, headers: list[tuple[bytes, bytes]]) -> str | None:
        """Of a POST that it takes. The parser has checked the headers' form."""
        for name, value in headers:
            if name in _UNUSUAL_HEADERS or (name == b"host" and not self._app.has_admitted(value)):
                return None
            if name == b"content-length" and (len(value) > 8 or int(value) > self._largest):
                return None
        return self._paths.get(url)
