"""Runs wrk over a list of request bodies."""

import subprocess
import tempfile
from pathlib import Path

import msgspec

from loadtest.load.rig import program
from loadtest.script import Failed


class Totals(msgspec.Struct):
    requests: int
    seconds: float
    p50_ms: float
    p99_ms: float
    bad_statuses: int
    socket_errors: int


def wrk(url: str, bodies: list[bytes], seconds: int, connections: int) -> Totals:
    with tempfile.NamedTemporaryFile(prefix="banditd-bodies-") as lines:
        lines.write(b"\n".join(bodies))
        lines.flush()
        command = [program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s"]
        command += ["-s", str(Path(__file__).with_name("cycle.lua")), url, "--", lines.name]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 60)
    if ended.returncode:
        raise Failed(f"wrk failed: {ended.stderr or ended.stdout}")
    return msgspec.json.decode(ended.stdout.splitlines()[-1], type=Totals)
