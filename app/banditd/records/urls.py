"""The secrets in a URL, which no message may show: all before its last @, and all after its first ?.

No parser is asked where they are, since a raw / ? or # in a secret makes it take the rest for a host or a path.
"""

import re

from banditd.records.errors import Invalid

_SCHEME = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*://)?")
_END_OF_HOST = re.compile(r"[/?#]")


def without_secrets(url: str) -> str:
    scheme, credentials, rest = _parts(url)
    if "?" in credentials:  # The @ may be within a secret of the query.
        return f"{scheme}..."
    return scheme + ("...@" if "/" in credentials else "") + re.split("[?#]", rest)[0]


def may_hold_secrets(url: str) -> bool:
    """If so, a parser's complaint must not be shown, since it may quote any part."""
    return bool(re.search(r"@|[?&][^=]*(key|secret|token|password|sig)", url, re.IGNORECASE))


def check_credentials(url: str, name: str) -> None:
    """Refuses a URL that a parser would cut within its secret. A path may hold an @ if no colon comes before it."""
    credentials = _parts(url)[1]
    if ":" in credentials and _END_OF_HOST.search(credentials) and not credentials.startswith("/"):
        raise Invalid(
            f"{name} has an @ after its address. Percent-encode the secret, as in %2F for /, "
            "and write any other @ as %40."
        )


def _parts(url: str) -> tuple[str, str, str]:
    scheme = _SCHEME.findall(url)[0]
    credentials, _, rest = url.removeprefix(scheme).rpartition("@")
    return scheme, credentials, rest
