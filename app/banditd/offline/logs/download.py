"""A live bandit's joined outcomes, as they stream in."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import httpx

from banditd.offline.connection import UNEXPECTED, answered, bandit_path, decoded, refused, server_of
from banditd.offline.logs import jsonl
from banditd.offline.tables.json_lines import UNREADABLE
from banditd.records.errors import Unavailable
from banditd.records.logged import FeatureReferences, LoggedOutcome


def outcomes_of(client: httpx.Client, name: str, **query: str | int | bool) -> Iterator[LoggedOutcome]:
    path, server = f"{bandit_path(name)}/outcomes", server_of(client)
    with answered(client, "GET", path):
        reply = client.send(client.build_request("GET", path, params=query), stream=True)
    with closing(reply):
        try:
            if not reply.is_success:
                reply.read()
                decoded(client, "GET", path, reply, dict)
            references = FeatureReferences()
            for line in _lines(reply.iter_bytes()):
                yield references.resolved(jsonl.decode(line, f"The log of {server}"))
        except httpx.HTTPError as error:
            raise Unavailable(
                f"The stream from {server} broke off ({str(error) or 'timed out'}), so nothing was saved. Try again.",
                "unreachable",
            ) from None
        except (*UNREADABLE, UnicodeError):
            raise refused(client, f"GET {path} with {reply.status_code}", UNEXPECTED) from None


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    # httpx's own iter_lines also splits at U+2028 and its like, which a context may hold.
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
    if rest:
        yield rest
