#!/usr/bin/env python3
"""Time `coroner examine` against ripgrep on generated logs, and measure its memory.

    bench/examine.py [--coroner BINARY] [--megabytes 500] [--folder DIR] [SHAPE ...]

Needs `rg` and GNU `time`. Each log is read from the page cache; the two programs run in turn.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from logs import SHAPES, write

WORDS = "Error|Exception|Traceback|FAILED|Killed|fatal|panic|timeout|Xid|out of memory"
RUNS = 9
SMALL_BYTES = 20_000


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - start


def measure(name: str, path: Path, coroner: str, runs: int) -> None:
    examine, count = [coroner, "examine", "--json", str(path)], ["rg", "--count", WORDS, str(path)]
    first = subprocess.run(["/usr/bin/time", "-f", "%M", *examine], capture_output=True, text=True, check=True)
    verdict = json.loads(first.stdout)
    if (verdict["cause"], verdict["rank"]) != ("gpu_oom", 13):
        raise SystemExit(f"{name}: wrong verdict: {verdict['summary']}")
    pairs = [(seconds(examine), seconds(count)) for _ in range(runs)]
    own, peer = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = statistics.median(own / peer for own, peer in pairs)
    mebibytes = int(first.stderr.split()[-1]) / 1024
    print(f"{name:10} coroner {own:7.3f} s   rg {peer:6.3f} s   ratio {ratio:5.1f}   peak {mebibytes:3.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"any of {', '.join(SHAPES)} (default: all)")
    parser.add_argument("--coroner", default="target/release/coroner")
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--folder", help="where the logs are written (default: a temporary folder)")
    arguments = parser.parse_args()
    cases = [(shape, shape, arguments.megabytes * 10**6, RUNS) for shape in arguments.shapes or SHAPES]
    for name, shape, size, runs in [("20 kB", "ranks", SMALL_BYTES, 3 * RUNS), *cases]:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            measure(name, write(Path(folder), shape, size), arguments.coroner, runs)


if __name__ == "__main__":
    main()
