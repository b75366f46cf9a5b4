"""The Python client. It needs httpx and nothing else of the service's."""

from banditd.client.asynchronous import AsyncClient
from banditd.client.blocking import Client
from banditd.client.decision import Decision
from banditd.client.errors import ServiceError, Unreachable

__all__ = ["AsyncClient", "Client", "Decision", "ServiceError", "Unreachable"]
