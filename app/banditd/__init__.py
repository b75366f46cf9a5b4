"""A self-hosted contextual-bandit decision service.

The public interface is the HTTP API, the `banditd` command and the client named here. Every subpackage is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["AsyncClient", "Client", "Decision", "ServiceError", "Unreachable"]

if TYPE_CHECKING:
    from banditd.client import AsyncClient, Client, Decision, ServiceError, Unreachable
else:

    def __getattr__(name: str) -> object:
        # On demand, so that servers and commands do not load an HTTP client.
        if name not in __all__:
            raise AttributeError(f"module 'banditd' has no attribute {name!r}")
        return getattr(import_module("banditd.client"), name)
