"""The long run, which `make simulate` starts."""

import argparse
import logging
import os
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from simulator.episode import run
from simulator.in_process_world import InProcessWorld
from simulator.model.verdicts import Disagreement
from simulator.service_world import ServiceWorld
from support.servers import RedisServer

_STEPS_BETWEEN_NOTES = 50_000
# Rewards wait for the disk, which no simulated fault needs.
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def open_world(store, stack):
    if store == "bandit":
        return InProcessWorld()
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=_IN_MEMORY)))
    if store == "sqlite":
        location = {"data_dir": folder}
    else:
        location = {"redis_url": stack.enter_context(RedisServer(folder, "--appendonly", "no")).url}
    return stack.enter_context(closing(ServiceWorld(location)))


def main():
    parser = argparse.ArgumentParser(description="Play random steps against banditd and a reference model.")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--store", choices=["sqlite", "redis", "bandit"], default="sqlite")
    parser.add_argument("--seed", type=int, default=0, help="of the first episode; each further one takes the next")
    options = parser.parse_args()
    # The product logs every failure that is injected.
    logging.disable(logging.ERROR)
    with ExitStack() as stack:
        world, started, noted, played, outcomes = open_world(options.store, stack), time.monotonic(), 0, 0, {}
        try:
            for progress in run(world, options.steps, options.seed):
                played, outcomes = progress
                if played >= noted + _STEPS_BETWEEN_NOTES:
                    print(f"{(noted := played):,} steps", file=sys.stderr, flush=True)
        except Disagreement as disagreement:
            sys.exit(f"{played:,} steps agreed. {disagreement}")
        seconds = time.monotonic() - started
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:>10,}  {outcome}")
    print(f"{played:,} steps on {options.store} agreed with the model, from seed {options.seed}.")
    print(f"That took {seconds:.0f} s, at {played / seconds:,.0f} steps a second.")


if __name__ == "__main__":
    main()
