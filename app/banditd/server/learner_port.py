"""Probes and metrics for a process that only learns."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from banditd.api.app import create_probe_app
from banditd.api.probes import draining
from banditd.records.errors import Unavailable
from banditd.server.address import uvicorn_host
from banditd.server.descriptors import PATIENCE_SECONDS
from banditd.server.http_protocol import LaneProtocol
from banditd.service.settings import Settings


@contextmanager
def answering_probes(settings: Settings, port: int, is_warm: threading.Event, stop: threading.Event) -> Iterator[None]:
    def readiness() -> dict[str, str]:
        if stop.is_set():
            raise draining()
        if not is_warm.is_set():
            raise Unavailable("The policies are not loaded yet.", "not_ready")
        return {"status": "ready"}

    config = uvicorn.Config(
        create_probe_app(settings, readiness),
        host=uvicorn_host(settings.host),
        port=port,
        http=LaneProtocol,
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=PATIENCE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, name="probes")
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
