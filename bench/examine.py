#!/usr/bin/env python3
"""Time `coroner examine` against ripgrep on generated logs, and measure its memory.

    bench/examine.py [--coroner BINARY] [--megabytes 500] [--folder DIR] [SHAPE ...]

Needs `rg` and GNU `time`. The two programs run in turn, on a log that is in the page cache: once as writing left it,
and once after it was read from disk, when Linux may hold it in large pages that ripgrep maps much faster.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from logs import SHAPES, write

WORDS = "Error|Exception|Traceback|FAILED|Killed|fatal|panic|timeout|Xid|out of memory"
RUNS = 11
SLOW_RUNS = 3
SMALL_BYTES = 20_000


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - start


def read_from_disk(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as log:
            os.fsync(log.fileno())
            os.posix_fadvise(log.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    subprocess.run(["rg", "--count", WORDS, str(folder)], capture_output=True, check=True)


def compare(examine: list[str], count: list[str], runs: int) -> str:
    pairs = [(seconds(examine), seconds(count)) for _ in range(runs)]
    own, peer = (statistics.median(times) for times in zip(*pairs, strict=True))
    return f"{own:6.3f} s, rg {peer:5.3f} s, ratio {statistics.median(own / peer for own, peer in pairs):4.1f}"


def measure(shape: str, size: int, coroner: str, folder: Path) -> str:
    path = str(write(folder, shape, size))
    examine, count = [coroner, "examine", "--json", path], ["rg", "--count", WORDS, path]
    first = subprocess.run(["/usr/bin/time", "-f", "%e %M", *examine], capture_output=True, text=True, check=True)
    verdict = json.loads(first.stdout)
    if (verdict["cause"], verdict["rank"]) != ("gpu_oom", 13):
        raise SystemExit(f"{shape}: wrong verdict: {verdict['summary']}")
    elapsed, kibibytes = map(float, first.stderr.split()[-2:])
    runs = RUNS if elapsed < 2 else SLOW_RUNS
    written = compare(examine, count, runs)
    read_from_disk(folder)
    return f"just written {written}   read from disk {compare(examine, count, runs)}   {kibibytes / 1024:3.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"any of {', '.join(SHAPES)} (default: all)")
    parser.add_argument("--coroner", default="target/release/coroner")
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--folder", help="where the logs are written (default: a temporary folder)")
    arguments = parser.parse_args()
    cases = [(shape, shape, arguments.megabytes * 10**6) for shape in arguments.shapes or SHAPES]
    for name, shape, size in [("20 kB", "ranks", SMALL_BYTES), *cases]:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            print(f"{name:9} {measure(shape, size, arguments.coroner, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
