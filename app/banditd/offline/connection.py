"""HTTP calls from a command to a live server. Each failure becomes an error that says what to do."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import httpx
import msgspec

from banditd.records.errors import BanditdError, Invalid, Unavailable, quoted
from banditd.records.fields import BANDIT_NAME
from banditd.records.urls import check_credentials, without_secrets

# A server may compile a policy's kernels before it first answers for a bandit.
_TIMEOUT = httpx.Timeout(120, connect=5)

T = TypeVar("T")


class Problem(msgspec.Struct):
    code: str
    message: str


class Refusal(msgspec.Struct):
    error: Problem


UNEXPECTED = Problem("unexpected_reply", "The reply is not one of banditd's. Check --url.")


def connect(url: str) -> httpx.Client:
    headers = {b"Content-Type": b"application/json"}
    for variable in ("BANDITD_API_KEY", "BANDITD_ADMIN_KEY"):  # If both are set, the admin key is sent.
        key = os.environ.get(variable, "").strip()
        # The HTTP library would refuse such a header with a message that shows the key.
        if not key.isprintable():
            raise Invalid(f"{variable} holds a line break or another control character.")
        if key:
            headers[b"Authorization"] = f"Bearer {key}".encode()
    check_credentials(url, "--url")
    try:
        address = httpx.URL(url)
    except (httpx.InvalidURL, UnicodeError):
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise Invalid(f"--url takes an address such as http://127.0.0.1:8000, not {quoted(without_secrets(url))}.")
    return httpx.Client(base_url=address, headers=headers, timeout=_TIMEOUT)


def bandit_path(name: str) -> str:
    if not re.fullmatch(BANDIT_NAME, name):
        raise Invalid(f"{quoted(name)} is not a bandit's name, which has letters, digits, '_', '.' and '-'.")
    return f"/bandits/{name}"


def server_of(client: httpx.Client) -> str:
    """The server's address, for use in messages."""
    return without_secrets(str(client.base_url)).rstrip("/")


def call(client: httpx.Client, method: str, path: str, reply_type: type[T], body: bytes | None = None) -> T:
    with answered(client, method, path):
        reply = client.request(method, path, content=body)
    return decoded(client, method, path, reply, reply_type)


@contextmanager
def answered(client: httpx.Client, method: str, path: str) -> Iterator[None]:
    """Turns a network failure inside the block into an error that names the server."""
    try:
        yield
    except httpx.HTTPError as error:
        raise Unavailable(
            f"No answer from {server_of(client)} to {method} {path}: {str(error).rstrip('.') or 'timed out'}. "
            "Check --url, and that `banditd serve` runs there.",
            "unreachable",
        ) from None


def decoded(client: httpx.Client, method: str, path: str, reply: httpx.Response, reply_type: type[T]) -> T:
    """The body of a successful reply. Any other reply raises an error with the server's message."""
    try:
        if reply.is_success:
            return msgspec.json.decode(reply.content, type=reply_type)
        problem = msgspec.json.decode(reply.content, type=Refusal).error
    except (msgspec.DecodeError, UnicodeError):
        problem = UNEXPECTED
    hint = " Set BANDITD_ADMIN_KEY to a key that may make this call." if reply.status_code in (401, 403) else ""
    raise refused(client, f"{method} {path} with {reply.status_code}", problem, hint)


def refused(client: httpx.Client, what: str, problem: Problem, hint: str = "") -> BanditdError:
    message = " ".join(problem.message.split())
    return BanditdError(f"{server_of(client)} answered {what} {problem.code}: {message}{hint}", problem.code)
