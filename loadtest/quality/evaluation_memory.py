"""The peak memory of `banditd evaluate` on Covertype logs of growing length."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from banditd.offline.logs.writer import write_log
from banditd.offline.streams.covertype import covertype_sample
from loadtest.quality.covertype_logs import DrawnLog, Frozen


def save(path: Path, rows: int) -> None:
    stream = covertype_sample()
    log = DrawnLog(stream, Frozen(stream, 300, seed=1).over(stream), 0.2, rows, seed=0)
    write_log(path, (row.outcome for row in log.rows()))


def measure(path: Path) -> dict:
    command = [sys.executable, "-m", "banditd", "evaluate", str(path), "--policy", "uniform", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        summary = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    peak = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    seconds = round(usage.ru_utime + usage.ru_stime)
    return {"rows": summary["rows"], "peak_mib": peak, "cpu_seconds": seconds, "dr": summary["dr"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--format", default="jsonl", choices=["jsonl", "parquet", "dsjson"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"log.{options.format}")
        for rows in options.rows:
            # A child's peak starts from its parent's, so the log is made in another process.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(save, path, rows).result()
            print(json.dumps(measure(path)), flush=True)


if __name__ == "__main__":
    main()
