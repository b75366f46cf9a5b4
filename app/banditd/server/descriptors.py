"""A process's file descriptors, which its connections share with the store."""

import resource
from contextlib import suppress

# macOS reports no hard limit, but may refuse more than the second.
_WANTED = (65_536, 10_240)
_MOST_KEPT_FOR_STORE = 1024
PATIENCE_SECONDS = 75
"""How long a connection that makes no progress keeps its descriptor."""


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft != resource.RLIM_INFINITY and soft < allowed:
            with suppress(ValueError, OSError):
                return resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return None


def most_connections() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    descriptors = _WANTED[0] if soft == resource.RLIM_INFINITY else min(soft, _WANTED[0])
    return descriptors - min(descriptors // 2, _MOST_KEPT_FOR_STORE)
