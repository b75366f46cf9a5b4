"""What other callers see while one sends the heaviest batches, and what overload does to latency and memory.

flood    wrk finds /decide's capacity, and then a multiple of it is sent on a fixed schedule. A request that falls due
         while every connection is busy is not sent, and is counted. Times count from when a request was due.
batches  A bystander decides again and again while each batch runs. The limits are the defaults.
"""

import argparse
import gc
import resource
import socket
from collections import Counter
from contextlib import closing
from select import select
from time import perf_counter, sleep

from banditd.offline.streams.registry import STREAMS, load_stream
from banditd.records.events import MAX_SLOTS
from banditd.records.limits import Limits
from loadtest.load.connections import Pool, encoded_head, framed
from loadtest.load.driver import Driver, await_learner, call, encode, time_each
from loadtest.load.open_loop import percentiles
from loadtest.load.rig import STORES, Banditd, deployment
from loadtest.load.wrk import wrk
from loadtest.script import Failed, Row, bounded, new_parser, print_table, run_script

_CONTEXTS, _CAPACITY_SECONDS, _CAPACITY_CONNECTIONS = 4096, 3, 64
_BYSTANDER_PAUSE_SECONDS = 0.005
_ACCEPT_SECONDS = 0.5
_MEMORY_READINGS = 5
_PATIENCE_SECONDS = 10


def flood(server: Banditd, driver: Driver, options: argparse.Namespace) -> None:
    bodies = driver.bodies(_CONTEXTS)
    totals = wrk(f"{server.url}/decide", bodies, _CAPACITY_SECONDS, _CAPACITY_CONNECTIONS)
    capacity = (totals.requests - totals.bad_statuses) / totals.seconds
    rate, head = options.times * capacity, encoded_head(server.http, "/decide")
    requests, count = [framed(head, body) for body in bodies], round(rate * options.seconds)
    counts: Counter[str] = Counter()
    accepted: list[float] = []
    memory: list[float] = []

    def answered(row: int, status: int, body: bytes) -> None:
        if status == 200:
            accepted.append(perf_counter() - began - row / rate)
            counts["Logged" if b'"logged":true' in body else "Unlogged"] += 1
        else:
            counts["Refused with 503" if status == 503 else "Failed"] += 1

    await_learner(server.http)
    gc.disable()
    with closing(Pool(server.http.base_url, options.connections, options.connections)) as pool:
        sleep(_ACCEPT_SECONDS)
        began, row, give_up = perf_counter(), 0, options.seconds + _PATIENCE_SECONDS
        while (row < count or pool.unanswered) and (now := perf_counter() - began) < give_up:
            while row < count and row / rate <= now:
                if row % max(count // _MEMORY_READINGS, 1) == 0:
                    memory.append(server.resident_mb()["decider"])
                if pool.unanswered < options.connections:
                    pool.send(requests[row % len(requests)], answered, row)
                else:
                    counts["Not sent"] += 1
                row += 1
            pool.poll(0.001)
    gc.enable()
    memory.append(server.resident_mb()["decider"])
    title = f"{options.times:g} times a capacity of {capacity:,.0f} a second, for {options.seconds:g} s"
    sizes = ", ".join(f"{size:.0f}" for size in memory)
    print_table(
        f"{title}; times are of accepted requests", [{**counts, **percentiles(accepted), "Decider's MB": sizes}]
    )
    await_learner(server.http)


def beside(server: Banditd, driver: Driver, path: str, requests: list[object], seconds: float) -> Row:
    """The bystander's times until the batch's answer begins, or for `seconds` if that is sooner."""
    body, own = encode({"requests": requests}), driver.bodies(1)
    times: list[float] = []
    unlogged = 0
    with socket.create_connection(("127.0.0.1", server.port), _PATIENCE_SECONDS) as heavy:
        heavy.sendall(framed(encoded_head(server.http, path), body))
        began = perf_counter()
        while True:
            (milliseconds,), (reply,) = time_each(server.http, "/decide", own)
            times.append(milliseconds / 1000)
            unlogged += not reply["logged"]
            if (ended := bool(select([heavy], [], [], 0)[0])) or perf_counter() - began > seconds:
                break
            sleep(_BYSTANDER_PAUSE_SECONDS)
        if ended and not (answer := heavy.recv(1000)).startswith(b"HTTP/1.1 200"):
            raise Failed(f"The batch was refused: {answer!r}")
    took = perf_counter() - began if ended else f"over {seconds:g}"
    return {"Its seconds": took, "Bystander's calls": len(times), "Unlogged": unlogged, **percentiles(times)}


def batches(server: Banditd, driver: Driver, options: argparse.Namespace) -> None:
    limits = Limits()
    items, arms = limits.max_batch_items, list(range(limits.max_arms))
    call(server.http, "PUT", "/bandits/few", {"arms": arms[:2]})
    call(server.http, "PUT", "/bandits/many", {"arms": arms})
    decisions = call(server.http, "POST", "/decide/batch", {"requests": [{"bandit": "few"}] * items})["results"]
    # Each of these features takes 16 bytes, and the rest of a request under 64.
    context = {f"feature{number:04}": 1 for number in range((limits.max_batch_bytes // items - 64) // 16)}
    # The slates come last, since the server is still at work on them when the watch ends.
    kinds: dict[str, tuple[str, list[object]]] = {
        "rewards": ("/reward/batch", [{"decision_id": each["decision_id"], "reward": 1} for each in decisions]),
        "contexts that fill max_batch_bytes": ("/decide/batch", [{"bandit": "few", "context": context}] * items),
        f"slates of {MAX_SLOTS} from {len(arms):,} arms": (
            "/decide/batch",
            [{"bandit": "many", "slots": MAX_SLOTS, "explain": True}] * items,
        ),
    }
    rows = [
        {f"A batch of {items:,}": kind} | beside(server, driver, *batch, options.batch_seconds)
        for kind, batch in kinds.items()
    ]
    print_table("A bystander's /decide during one batch", rows)


def main() -> None:
    parts = {"flood": flood, "batches": batches}
    parser = new_parser(__doc__, parts)
    add = parser.add_argument
    add("--store", choices=STORES, default="sqlite", help="banditd's")
    add("--stream", choices=STREAMS, default="covertype", help="covertype-sample needs no download")
    add("--train", type=bounded(int, 0, 10**7), default=5000, help="rounds learned before the timing starts")
    add("--times", type=bounded(float, 0.1, 10), default=3, help="the flood's multiple of the capacity")
    add("--seconds", type=bounded(float, 1, 120), default=20, help="of the flood")
    add("--connections", type=bounded(int, 1, 10_000), default=1000, help="of the flood, opened before it begins")
    add("--batch-seconds", type=bounded(float, 0.1, 600), default=10, help="the longest that a batch is watched")
    add("--max-queued-calls", type=bounded(int, 1), help="the server's, if not its default")
    options = parser.parse_args()
    bound = {"max_queued_calls": options.max_queued_calls} if options.max_queued_calls else {}
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, options.connections + 256), hard))
    with deployment(options.store, **bound) as server:
        driver = Driver(server.http, load_stream(options.stream))
        driver.train(options.train)
        for name, part in parts.items():
            if name in options.only:
                part(server, driver, options)


if __name__ == "__main__":
    run_script(main)
