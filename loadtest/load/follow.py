"""Whether `export --follow` keeps up, in flat memory, and holds each outcome once though it is killed."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import psutil

from loadtest.load.driver import call
from loadtest.load.rig import MB, STORE_NAMES, STORES, Banditd, deployment, seconds_until
from loadtest.script import Row, bounded, new_parser, print_table, run_script

NAME, BATCH, KILLS = "feed", 500, 3
CONFIG = {"arms": list("abcde"), "policy": {"name": "uniform"}, "feedback": {"on_silence": 0, "window_seconds": 2}}


def start_follower(server: Banditd, out: Path) -> psutil.Popen:
    command = [sys.executable, "-m", "banditd", "export", NAME, "--url", server.url, "--follow", "--out", str(out)]
    return psutil.Popen([*command, "--file-seconds", "2"], stdout=subprocess.DEVNULL)


def counts(out: Path) -> tuple[int, int]:
    """Of rows, and of different ones."""
    if not any(out.glob("*/*.parquet")):
        return 0, 0
    return duckdb.sql(f"SELECT count(*), count(DISTINCT id) FROM '{out}/*/*.parquet'").fetchall()[0]


def under_load(server: Banditd, options: argparse.Namespace) -> Row:
    out, total = server.folder / "archive", options.rate * options.seconds // BATCH * BATCH
    requests = [
        {"bandit": NAME, "context": {"device": "phone", "age": age % 80, "page": f"p{age}"}} for age in range(BATCH)
    ]
    body = {"requests": requests}
    follower, began, kills, memory = start_follower(server, out), time.perf_counter(), 0, []
    try:
        for sent in range(0, total, BATCH):
            time.sleep(max(began + sent / options.rate - time.perf_counter(), 0))
            decisions = call(server.http, "POST", "/decide/batch", body)["results"]
            clicks = [{"decision_id": each["decision_id"], "reward": 1} for each in decisions[::50]]
            call(server.http, "POST", "/reward/batch", {"requests": clicks})
            memory.append(follower.memory_info().rss / MB)
            if kills < KILLS and sent > (kills + 1) * total / 8:
                follower.kill()
                follower.wait()
                follower, kills = start_follower(server, out), kills + 1
        sending = time.perf_counter() - began
        lag = seconds_until(lambda: counts(out)[0] >= total, "the archive", 300, 0.5)
    finally:
        follower.kill()
        follower.wait()
    rows, different = counts(out)
    return {
        "Outcomes a second": total / sending,
        "Missing": total - different,
        "Twice": rows - different,
        "Complete after, s": lag,
        "Follower in the third quarter, MB": max(memory[len(memory) // 2 : len(memory) * 3 // 4]),
        "In the last": max(memory[len(memory) * 3 // 4 :]),
    }


def alone(server: Banditd, total: int) -> Row:
    """Reads the whole log again, with no traffic."""
    out = server.folder / "again"
    follower = start_follower(server, out)
    try:
        return {"Catching up, a second": total / seconds_until(lambda: counts(out)[0] >= total, "the copy", 300, 1)}
    finally:
        follower.kill()
        follower.wait()


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--rate", type=bounded(int, BATCH, 50_000), default=10_000, help="decisions a second")
    parser.add_argument("--seconds", type=bounded(int, 4, 600), default=40, help="of traffic")
    options, rows = parser.parse_args(), []
    for store in STORES:
        with deployment(store, store_timeout_ms=10_000) as server:
            call(server.http, "PUT", f"/bandits/{NAME}", CONFIG)
            row = under_load(server, options)
            rows.append({"Store": STORE_NAMES[store]} | row | alone(server, counts(server.folder / "archive")[0]))
    print_table(f"{options.seconds} s of traffic, with the follower killed {KILLS} times", rows)


if __name__ == "__main__":
    run_script(main)
