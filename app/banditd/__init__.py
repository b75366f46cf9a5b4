"""A self-hosted contextual-bandit decision service.

The public interface is the HTTP API, the `banditd` command and the names here. Every subpackage is internal.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

# `Bandit` is public too. It is not listed, so that `import *` works with the client alone.
__all__ = ["AsyncClient", "Client", "Decision", "ServiceError", "Unreachable"]

if TYPE_CHECKING:
    from banditd.client import AsyncClient, Client, Decision, ServiceError, Unreachable
    from banditd.in_process import Bandit as Bandit
else:

    def __getattr__(name: str) -> object:
        # On demand, so that servers and commands load no HTTP client, and the client loads no numpy.
        if name not in (*__all__, "Bandit"):
            raise AttributeError(f"module 'banditd' has no attribute {name!r}")
        if name == "Bandit" and not find_spec("banditd.in_process"):
            raise AttributeError("Bandit needs the whole banditd package, and only its client is installed.")
        return getattr(import_module("banditd.in_process" if name == "Bandit" else "banditd.client"), name)
