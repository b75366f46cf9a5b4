"""Bearer keys in two scopes. With neither key set, everyone may do everything, except pages of other origins."""

from enum import IntEnum
from hmac import compare_digest
from typing import Any

from fastapi import Depends, Request
from starlette.datastructures import Headers
from starlette.types import Scope

from banditd.records.errors import Forbidden, Unauthorized, quoted
from banditd.service.settings import Settings


class Rank(IntEnum):
    NOBODY = 0
    CALLER = 1
    ADMIN = 2


class Access:
    def __init__(self, settings: Settings) -> None:
        keys = {Rank.ADMIN: settings.admin_key, Rank.CALLER: settings.api_key}
        self._keys = {rank: key.get_secret_value().strip().encode() for rank, key in keys.items() if key}
        self._origins = settings.listed_origins

    def rank_of(self, scope: Scope) -> Rank:
        if not self._keys:
            return Rank.ADMIN
        header = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
        scheme, _, offered = header.partition(b" ")
        if scheme.lower() == b"bearer" and offered.strip():
            for rank, key in self._keys.items():
                if compare_digest(offered.strip(), key):
                    return rank
        return Rank.NOBODY

    def require(self, scope: Scope, needed: Rank, *, bandit: str | None = None) -> None:
        """Raises unless the call's key has the rank, and may use the bandit."""
        rank = self.rank_of(scope)
        if rank == Rank.NOBODY:
            raise missing_key()
        if rank < needed:
            raise Forbidden("This takes the admin key, which the server reads from BANDITD_ADMIN_KEY.")
        if needed == Rank.ADMIN and not self._keys:
            self._refuse_foreign_page(Headers(scope=scope))

    def _refuse_foreign_page(self, headers: Headers) -> None:
        """A browser sends any page's POST without asking, and CORS hides only the answer."""
        origin = headers.get("origin")
        if origin is None or origin in self._origins or "*" in self._origins:
            return
        # Behind a proxy that rewrites Host, only the browser can tell that the page is this server's own.
        if origin.partition("://")[2] != headers.get("host") and headers.get("sec-fetch-site") != "same-origin":
            message = f"A page of {quoted(origin)} may not make this call. List its origin in --cors-origins."
            raise Forbidden(message, "forbidden_origin")


def missing_key(advice: str = "") -> Unauthorized:
    return Unauthorized(f"The key is missing or wrong. Send it in a header: Authorization: Bearer KEY.{advice}")


def key_check(settings: Settings, *, to_read: Rank) -> Any:
    """Every method but GET takes the admin key."""
    access = Access(settings)

    async def check_key(request: Request) -> None:
        access.require(request.scope, to_read if request.method == "GET" else Rank.ADMIN)

    return Depends(check_key)
