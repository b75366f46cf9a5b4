"""The processes of a server: uvicorn's workers, and a supervised learner."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from banditd.records.errors import Unavailable
from banditd.server.address import check_address, uvicorn_host
from banditd.server.descriptors import PATIENCE_SECONDS, raise_descriptor_limit
from banditd.service.settings import Settings

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from banditd.store.protocols import Store

log = logging.getLogger(__name__)

_STORE_WAIT_SECONDS = 5
_WARM_UP_SECONDS = 120
# With the default `drain_seconds`, together under the 10 s after which Docker kills.
_REQUEST_DRAIN_SECONDS = 3
_LEARNER_DRAIN_SECONDS = 5


def prepare_process() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    raise_descriptor_limit()
    # These libraries count the machine's cores, not a container's quota, and the matrices here are small.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")


def run_server(settings: Settings) -> None:
    from banditd.api.keys.ring import Keyring
    from banditd.service.admin.bandits import Bandits
    from banditd.service.admin.config_file import read_config_file

    configs = read_config_file(settings.config) if settings.config else {}
    if settings.keys_file and (settings.role != "learner" or settings.learner_port):
        Keyring(settings)  # A broken file is refused here, in one line, and not in each worker.
    if settings.role != "learner":
        check_address(settings, settings.port, "--port")
    elif settings.learner_port:
        check_address(settings, settings.learner_port, "--learner-port")
    with closing(_patiently_open_store(settings)) as store:
        for caution in store.cautions():
            log.warning(caution)
        Bandits(store, settings).create_missing(configs)
    if settings.role == "learner":
        return _learn(None)
    # uvicorn drains on a signal and then raises it again; that must unwind, to stop the learner.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        learner = stack.enter_context(closing(_SupervisedLearner())) if settings.role == "all" else None
        if settings.workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="banditd-"))
        import uvicorn

        if settings.workers == 1:
            import banditd.api.app  # noqa: F401 - loaded here while the learner warms up

        log.info("Loading the policies. One that is new to this machine is compiled first, in up to half a minute.")
        if learner:
            learner.is_warm.wait(_WARM_UP_SECONDS)
        return uvicorn.run(
            f"{__name__}:worker_app",
            factory=True,
            host=uvicorn_host(settings.host, settings.workers),
            port=settings.port,
            workers=settings.workers,
            http="banditd.server.http_protocol:LaneProtocol",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=PATIENCE_SECONDS,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=_REQUEST_DRAIN_SECONDS,
            timeout_worker_healthcheck=60,
        )


def worker_app() -> "ASGIApp":
    prepare_process()
    if multiprocessing.parent_process():
        threading.Thread(target=_drain_when_orphaned, daemon=True).start()
    from banditd.api.app import create_app
    from banditd.engine.model.rehearsal import warm_up
    from banditd.records.config import BanditConfig

    app = create_app(Settings())
    warm_up(BanditConfig(), learning=False)  # numba loads most of itself only now.
    _calm_collector()
    # A thread that loads a model holds up the event loop for this long at a time; the default is 5 ms.
    sys.setswitchinterval(0.0005)
    return app


def _calm_collector() -> None:
    """A full collection would walk every object of numba and the framework, and stall all work meanwhile."""
    gc.freeze()
    gc.set_threshold(20_000)


def _drain_when_orphaned() -> None:
    """A worker that outlived a killed server would hold the port against the next one."""
    if server := multiprocessing.parent_process():
        server.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _patiently_open_store(settings: Settings) -> "Store":
    """A Redis that starts beside the server may need a moment."""
    give_up = time.monotonic() + (_STORE_WAIT_SECONDS if settings.redis_url else 0)
    while True:
        try:
            return settings.open_store()
        except Unavailable:
            if time.monotonic() >= give_up:
                raise
            time.sleep(0.25)


def _learn(parent: Connection | None) -> None:
    """Under a parent, it reports when it is warm and stops when the pipe closes, however the parent ended."""
    prepare_process()
    stop = threading.Event()

    def stop_with_parent(pipe: Connection) -> None:
        pipe.poll(None)
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        # A signal to the whole group must not stop the learner before the deciders have drained.
        signal.signal(number, signal.SIG_IGN if parent else lambda *_: threading.Thread(target=stop.set).start())
    if parent:
        threading.Thread(target=stop_with_parent, args=[parent], daemon=True).start()
    os.nice(5)  # A decision is waited for, and learning is not.
    from banditd.service.learning.learner import Learner

    settings = Settings()
    with closing(_patiently_open_store(settings)) as store, ExitStack() as stack:
        is_warm = threading.Event()
        if settings.learner_port and not parent:
            from banditd.server.learner_port import answering_probes

            stack.enter_context(answering_probes(settings, settings.learner_port, is_warm, stop))
        learner = Learner(store, settings)
        learner.warm_up()
        _calm_collector()
        is_warm.set()
        if parent and not stop.is_set():
            parent.send_bytes(b"warm")
        log.info("The learner is running as process %d.", os.getpid())
        learner.run(stop)


class _SupervisedLearner:
    def __init__(self) -> None:
        self.is_warm = threading.Event()
        self._closing = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise)
        self._supervisor.start()

    def _supervise(self) -> None:
        while not self._closing.is_set():
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("spawn").Process(target=_learn, args=[theirs], name="learner")
            process.start()
            with ours, theirs:
                while process.is_alive() and not self._closing.wait(0.05):
                    if ours.poll():
                        ours.recv_bytes()
                        self.is_warm.set()
            process.join(_LEARNER_DRAIN_SECONDS)
            process.kill()
            self.is_warm.set()
            if not self._closing.wait(0.5):
                log.error("The learner exited with status %s; starting another.", process.exitcode)

    def close(self) -> None:
        self._closing.set()
        self._supervisor.join()
