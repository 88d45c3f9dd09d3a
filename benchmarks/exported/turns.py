"""What the peers of `exported_models FOLDER TASK` share with it: arguments, clock and report."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

FEWEST_CALLS = 3
SPINNING_SECONDS = 0.25  # For which OpenMP's idle threads would disturb the next program.

Report = dict[str, float]


def parse_options(purpose: str, tasks: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=purpose)
    parser.add_argument("folder", type=Path, help="that prepare_race.py wrote")
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.4, help="of each turn")
    return parser.parse_args()


def repeat(call: Callable[[], object], seconds: float, fewest: int) -> Report:
    stop = time.perf_counter() + seconds
    times: list[float] = []
    while len(times) < fewest or time.perf_counter() < stop:
        start = time.perf_counter()
        call()
        times.append(1e6 * (time.perf_counter() - start))
    return {"median_us": statistics.median_high(times), "min_us": min(times)}


def time_answers(answer: Callable[[], Any], expected: Any, seconds: float) -> Report:
    """The difference is a share of the largest expected value."""
    repeat(answer, seconds / 4, 1)
    times = repeat(answer, seconds, FEWEST_CALLS)
    return times | {"difference": float(abs(answer() - expected).max() / abs(expected).max())}


def take_turns(turn: Callable[[], Report]) -> None:
    """Takes a turn for each line that it reads, and prints the report as JSON."""
    for _ in sys.stdin:
        report = turn()
        status = Path("/proc/self/status").read_text().split()
        report["peak_rss_mib"] = int(status[status.index("VmHWM:") + 1]) / 1024
        time.sleep(SPINNING_SECONDS)
        print(json.dumps(report), flush=True)
