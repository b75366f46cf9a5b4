"""Checks a call's bearer key. With no key set, everyone may do everything, except pages of other origins."""

from collections.abc import AsyncIterator
from contextlib import nullcontext
from typing import Any

from fastapi import Depends, Request
from starlette.datastructures import Headers
from starlette.types import Scope

from banditd.api.audit import audited, change_in
from banditd.api.keys.key import ANYONE, Key
from banditd.api.keys.key import Rank as Rank
from banditd.api.keys.ring import keyring_of
from banditd.records.errors import Forbidden, Unauthorized, quoted
from banditd.service.settings import Settings


class Access:
    def __init__(self, settings: Settings) -> None:
        self._ring = keyring_of(settings) if settings.has_keys else None
        self._origins = settings.listed_origins

    def key_of(self, scope: Scope) -> Key | None:
        if self._ring is None:
            return ANYONE
        for name, value in scope["headers"]:
            if name == b"authorization":
                scheme, _, offered = value.partition(b" ")
                return self._ring.find(offered.strip()) if scheme.lower() == b"bearer" and offered.strip() else None
        return None

    def require(self, scope: Scope, needed: Rank, *, bandit: str | None = None) -> Key:
        """The call's key, if it has the rank and may use the bandit. A bandit in a body is for `Key.check`."""
        key = self.key_of(scope)
        if key is None:
            raise missing_key()
        if key.rank < needed:
            raise Forbidden(
                'This takes the admin key, which the server reads from BANDITD_ADMIN_KEY, or one whose role is "admin".'
            )
        if key.pattern:
            key.check(bandit)
        elif key is ANYONE and needed == Rank.ADMIN:
            self._refuse_foreign_page(Headers(scope=scope))
        return key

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


def key_check(settings: Settings, *, to_read: Rank, to_change: Rank = Rank.ADMIN) -> Any:
    """Gives the key, checked against the path's bandit. A change that takes an admin's key is logged."""
    access = Access(settings)

    async def check_key(request: Request) -> AsyncIterator[Key]:
        reads = request.method == "GET"
        key = access.require(request.scope, to_read if reads else to_change, bandit=request.path_params.get("name"))
        with nullcontext() if reads or to_change < Rank.ADMIN else audited(key, change_in(request)):
            yield key

    return Depends(check_key, scope="function")
