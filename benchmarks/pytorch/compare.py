"""Times tally_bench and PyTorch in turn, on a GPU by default.

    compare.py [OPTIONS] -- build/bin/tally_bench --device gpu

Prints tally_bench's JSON line for every run, then the ratios.
"""

import argparse
import json
import math
import resource
import statistics
import subprocess
import sys
import time
from typing import Any

import torch
from workloads import CHAIN_LENGTH, WORKLOADS, Step

THREADS = 2
FEWEST_STEPS = 5

Result = dict[str, Any]


def repeat(step: Step, seconds: float, device: str) -> list[float]:
    """The microseconds of each step, until the device is idle, in rising order."""
    synchronize = torch.get_device_module(device).synchronize
    times: list[float] = []
    stop = time.perf_counter() + seconds
    while len(times) < FEWEST_STEPS or time.perf_counter() < stop:
        begin = time.perf_counter()
        step()
        synchronize()
        times.append(1e6 * (time.perf_counter() - begin))
    return sorted(times)


def time_pytorch(workload: str, mode: str, options: argparse.Namespace) -> Result:
    torch.manual_seed(1)
    with torch.device(options.torch_device):
        step = WORKLOADS[workload](mode == "graphs")
    repeat(step, options.seconds / 4, options.torch_device)
    earlier_faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    times = repeat(step, options.seconds, options.torch_device)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    loss = step().item()
    if not math.isfinite(loss):
        sys.exit(f"PyTorch's {workload} diverged, so the times mean nothing")
    median = times[len(times) // 2]
    result: Result = {
        "framework": "pytorch",
        "workload": workload,
        "threads": THREADS,
        "steps": len(times),
        "median_us": round(median, 2),
        "min_us": round(times[0], 2),
        "p90_us": round(times[len(times) * 9 // 10], 2),
        "peak_rss_mib": round(usage.ru_maxrss / 1024, 1),
        "page_faults_per_step": round((usage.ru_minflt - earlier_faults) / len(times), 1),
        "loss": float(f"{loss:.4g}"),
    }
    if workload == "tiny_op":
        result["ns_per_op"] = round(1000 * median / CHAIN_LENGTH, 1)
    return result


def time_tally(workload: str, mode: str, options: argparse.Namespace) -> Result:
    command = ["timeout", "60", *options.tally_bench, workload, str(THREADS), str(options.seconds)]
    if mode == "eager":
        command.append("--eager")
    result: Result = json.loads(subprocess.check_output(command))
    return result


def compare(workload: str, options: argparse.Namespace) -> list[tuple[str, str, float]]:
    """For each mode of Tally and of PyTorch, the median of the rounds' ratios."""
    captures = workload != "tiny_op"
    ours = ["captured", "eager"] if captures else ["eager"]
    theirs = ["eager", "graphs"] if captures and options.torch_device == "cuda" else ["eager"]

    def show(result: Result, mode: str) -> float:
        print(json.dumps(result | {"mode": mode}, separators=(",", ":")), flush=True)
        return float(result["median_us"])

    rounds = [
        (
            {mode: show(time_tally(workload, mode, options), mode) for mode in ours},
            {mode: show(time_pytorch(workload, mode, options), mode) for mode in theirs},
        )
        for _ in range(options.rounds)
    ]
    return [
        (our, their, statistics.median(pytorch[their] / tally[our] for tally, pytorch in rounds))
        for our in ours
        for their in theirs
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each run")
    parser.add_argument("--torch-device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("tally_bench", nargs="+", help="the command, with its --device")
    options = parser.parse_args()
    if options.rounds < 1 or not 0 < options.seconds <= 30:
        parser.error("--rounds must be at least 1, and --seconds above 0 and at most 30")
    if options.torch_device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    return options


def main() -> None:
    options = parse_options()
    torch.set_num_threads(THREADS)
    print(f"PyTorch {torch.__version__} on {options.torch_device}", flush=True)
    ratios = {workload: compare(workload, options) for workload in options.workloads}

    print(f"\n{'workload':<12}{'Tally':<10}{'PyTorch':<9}{'times faster':>12}")
    for workload, rows in ratios.items():
        for our, their, ratio in rows:
            print(f"{workload:<12}{our:<10}{their:<9}{ratio:>12.2f}")


if __name__ == "__main__":
    main()
