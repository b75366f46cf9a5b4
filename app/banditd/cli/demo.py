"""`banditd demo`: a throwaway server with traffic, to look at."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from banditd.records.errors import Invalid, Unavailable
from banditd.service.settings import ENV_PREFIX

if TYPE_CHECKING:
    import httpx

_HOST = "127.0.0.1"


def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on; 0 for any free one.")] = 0,
    data: Annotated[
        Literal["shop", "covertype"], typer.Option(help="A simulated shop, or the packaged sample of real forest data.")
    ] = "shop",
) -> None:
    """Start a throwaway server, feed it traffic, and print the dashboard's address.

    Ctrl-C stops the server and deletes its data.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    port = _free(port)
    print("Starting. The first start on a machine compiles the policy, in up to half a minute.", flush=True)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="banditd-demo-") as folder,
        _server(Path(folder), port) as http,
    ):
        _feed(http, data)


def _free(port: int) -> int:
    try:
        with socket.create_server((_HOST, port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        raise Invalid(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Try another --port.") from None


@contextmanager
def _server(folder: Path, port: int) -> Iterator["httpx.Client"]:
    import httpx

    command = [sys.executable, "-m", "banditd", "serve", "--host", _HOST, "--port", str(port), "--data-dir", "data"]
    command += ["--retention-seconds", "60", "--store-timeout-ms", "5000"]
    # The user's settings could point it at a real store.
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith(ENV_PREFIX)}
    with (folder / "server.log").open("w+", encoding="utf-8") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            with httpx.Client(base_url=f"http://{_HOST}:{port}", timeout=120, trust_env=False) as http:
                while server.poll() is None:
                    with suppress(httpx.ConnectError):
                        if http.get("/readyz").is_success:
                            break
                    time.sleep(0.1)
                yield http
        except httpx.HTTPError as error:
            log.seek(0)
            raise Unavailable(f"The demo's server failed: {error}\n{log.read()[-2000:]}") from None
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C would leave the folder behind.
            server.terminate()
            server.wait()


def _feed(http: "httpx.Client", data: str) -> None:
    from banditd.offline.demo import forest, row, shop
    from banditd.offline.demo.traffic import play_a_second

    scenario = shop.shop() if data == "shop" else forest.forest()
    http.put(f"/bandits/{scenario.bandit}", json=scenario.config).raise_for_status()
    print(scenario.story)
    products = row.Row(http) if data == "shop" else None
    if products:
        products.open()
        print(row.STORY)
    if scenario.bandit != forest.BANDIT:
        # Programs written for the first release expect every demo to have it.
        http.put(f"/bandits/{forest.BANDIT}", json=forest.CONFIG).raise_for_status()
        print(f"The bandit {forest.BANDIT} gets traffic only with --data covertype.")
    print(f"Dashboard: {http.base_url.join('/')}")
    by = " --by shopper" if data == "shop" else ""
    print(f"In a terminal: banditd report {scenario.bandit} --url {str(http.base_url).rstrip('/')}{by}")
    print("Ctrl-C stops it and deletes its data.", flush=True)
    while True:
        if play_a_second(http, scenario) and products:
            products.play_a_second()
