"""Runs a command against the compose file's topology, started as local processes on loopback.

    python -m loadtest.load.topology --deciders 2 -- python -m loadtest.load.generate --url {url}

`{url}` becomes the proxy's address. It needs redis-server and haproxy, and exits with the command's status.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from loadtest.load.rig import Banditd, Redis, Server, program
from loadtest.script import bounded, new_parser, run_script

PROXY_CONFIG = Path(__file__).resolve().parents[2] / "deploy" / "haproxy.cfg"


class Proxy(Server):
    def __init__(self, backend: Path) -> None:
        super().__init__()
        self.command = ["env", f"PROXY_ADDRESS=127.0.0.1:{self.port}", program("haproxy"), "-db"]
        self.command += ["-f", PROXY_CONFIG, "-f", backend]


@contextmanager
def topology(deciders: int, learners: int, appendfsync: str) -> Iterator[Proxy]:
    with ExitStack() as stack:
        backend = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="banditd-proxy-"))) / "deciders.cfg"
        proxy, store = Proxy(backend), Redis()
        store.command += ["--appendfsync", appendfsync]
        stack.enter_context(store)
        for _ in range(learners):
            stack.enter_context(Banditd(store, "learner"))
        ports = [stack.enter_context(Banditd(store, "decider")).port for _ in range(deciders)]
        backend.write_text("backend deciders\n" + "".join(f"    server d{port} 127.0.0.1:{port}\n" for port in ports))
        yield stack.enter_context(proxy)


def main() -> None:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--deciders", type=bounded(int, 1, 64), default=2, help="processes behind the proxy")
    add("--learners", type=bounded(int, 1, 64), default=1, help="processes that share out the bandits")
    add("--appendfsync", choices=["always", "everysec", "no"], default="always", help="of Redis")
    add("command", nargs="+")
    options = parser.parse_args()
    if not shutil.which(options.command[0]):
        parser.error(f"there is no program {options.command[0]!r}")
    with topology(options.deciders, options.learners, options.appendfsync) as proxy:
        sys.exit(subprocess.call([part.replace("{url}", proxy.url) for part in options.command]))


if __name__ == "__main__":
    run_script(main)
