"""Runs wrk over a list of request bodies."""

import secrets
import subprocess
import tempfile
from pathlib import Path

import msgspec

from loadtest.load.rig import program
from loadtest.script import Failed

FRESH_DIGITS = "#" * 32
"""In a body, this becomes the digits of a new id in the clients' form, each time that it is sent."""


class Totals(msgspec.Struct):
    requests: int
    seconds: float
    p50_ms: float
    p99_ms: float
    bad_statuses: int
    socket_errors: int


def wrk(url: str, bodies: list[bytes], seconds: int, connections: int, key: str = "") -> Totals:
    with tempfile.NamedTemporaryFile(prefix="banditd-bodies-") as lines:
        lines.write(b"\n".join(bodies))
        lines.flush()
        arguments = [lines.name, secrets.randbits(48), *([key] if key else [])]
        return msgspec.json.decode(run_wrk("cycle.lua", url, seconds, connections, *arguments), type=Totals)


def run_wrk(script: str, url: str, seconds: int, connections: int, *arguments: object) -> str:
    """The last line that the script prints."""
    command = [program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s"]
    command += ["-s", str(Path(__file__).with_name(script)), url, "--", *map(str, arguments)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 60)
    if ended.returncode:
        raise Failed(f"wrk failed: {ended.stderr or ended.stdout}")
    return ended.stdout.splitlines()[-1]
