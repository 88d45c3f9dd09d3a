"""Runs each workload in Tally and in libtorch's four configurations in turn, for several rounds.

Prints the medians of the rounds' ratios as a Markdown table, which docs/performance.md explains.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from chart import draw_chart
from work import MULTIPLY_ADDS


@dataclass(frozen=True)
class Runs:
    """One program's, a value for each round."""

    microseconds: list[float]
    resident_mib: list[float]

    def times_faster_than(self, other: "Runs") -> list[float]:
        return [b / a for a, b in zip(self.microseconds, other.microseconds, strict=True)]


@dataclass(frozen=True)
class Result:
    workload: str
    best: str  # libtorch's quickest configuration.
    best_microseconds: float
    ratios: list[float]  # Of Tally's default to that, by round.
    eager_to_best: float
    eager_to_shipped: float
    thread_gain: float
    gigaflops: float
    resident_mib: float
    libtorch_resident_mib: float

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


Command = tuple[list[str], dict[str, str]]  # The words, and the variables to add.


def commands(workload: str, options: argparse.Namespace) -> dict[str, Command]:
    def words(program: str, threads: int) -> list[str]:
        return [str(options.programs / program), workload, str(threads), str(options.seconds)]

    flags = [f"--batch={options.batch}", f"--odd_widths={options.odd_widths}"]
    listed: dict[str, Command] = {
        "tally": (words("tally_bench", options.threads) + flags, {}),
        "eager": (words("tally_bench", options.threads) + flags + ["--eager"], {}),
        "alone": (words("tally_bench", 1) + flags, {}),
    }
    shipped = {
        "OMP_PROC_BIND": "true",
        "BENCH_BATCH": str(options.batch),
        "BENCH_ODD_WIDTHS": str(int(options.odd_widths)),
    }
    # OpenMP comes first, so that OpenBLAS shares libtorch's threads.
    libraries = [options.torch / "lib" / name for name in ("libomp.so", "libopenblas.so.0")]
    for library in libraries:
        if not library.exists():
            sys.exit(f"{library} is missing; install conda-forge's 'libopenblas=*=*openmp*' there")
    openblas = shipped | {"LD_PRELOAD": ":".join(map(str, libraries))}
    for threads in sorted({1, options.threads}):
        listed[f"MKL, {threads}"] = words("libtorch_bench", threads), shipped
        listed[f"OpenBLAS, {threads}"] = words("libtorch_bench", threads), openblas
    return listed


def run(words: list[str], variables: dict[str, str]) -> bytes:
    tuning = ("OMP_", "OPENBLAS_", "MKL_", "BENCH_")
    plain = {name: value for name, value in os.environ.items() if not name.startswith(tuning)}
    finished = subprocess.run(words, env=plain | variables, stdout=subprocess.PIPE)
    if finished.returncode != 0:
        sys.exit(f"{' '.join(words)} failed with status {finished.returncode}")
    return finished.stdout


def race(workload: str, options: argparse.Namespace) -> Result:
    listed = commands(workload, options)
    runs = {name: Runs([], []) for name in listed}
    for _ in range(options.rounds):
        for name, command in listed.items():
            line = json.loads(run(*command))
            runs[name].microseconds.append(line["median_us"])
            runs[name].resident_mib.append(line["peak_rss_mib"])

    def median_time(name: str) -> float:
        return statistics.median(runs[name].microseconds)

    def median_ratio(ours: str, theirs: str) -> float:
        return statistics.median(runs[ours].times_faster_than(runs[theirs]))

    # Its quickest settings keep freed memory, so its memory is also measured without them.
    words, variables = listed["MKL, 1"]
    lean_mib = json.loads(run(words, variables | {"BENCH_KEEP_HEAP": "0"}))["peak_rss_mib"]
    shipped = min((name for name in runs if name.startswith("MKL")), key=median_time)
    best = min((name for name in runs if name.startswith(("MKL", "OpenBLAS"))), key=median_time)
    return Result(
        workload=workload,
        best=best,
        best_microseconds=median_time(best),
        ratios=runs["tally"].times_faster_than(runs[best]),
        eager_to_best=median_ratio("eager", best),
        eager_to_shipped=median_ratio("eager", shipped),
        thread_gain=median_ratio("tally", "alone"),
        gigaflops=2e-3 * MULTIPLY_ADDS[workload] / median_time("tally"),
        resident_mib=max(runs["tally"].resident_mib),
        libtorch_resident_mib=min(lean_mib, *runs[shipped].resident_mib, *runs[best].resident_mib),
    )


HEADER = (
    "| Workload | libtorch's best, threads | Its step, ms | Times faster | Range "
    "| Eager | Eager, to MKL | To one thread | Of peak | Resident, MiB | libtorch's |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
)


def row(result: Result, peak: float, usual_sizes: bool) -> str:
    cells = [
        result.workload,
        result.best,
        f"{result.best_microseconds / 1000:.3g}",
        f"{result.ratio:.2f}",
        f"{min(result.ratios):.2f}-{max(result.ratios):.2f}",
        f"{result.eager_to_best:.2f}",
        f"{result.eager_to_shipped:.2f}",
        f"{result.thread_gain:.2f}",
        f"{result.gigaflops / peak:.0%}" if usual_sizes and result.gigaflops > 0 else "",
        f"{result.resident_mib:.0f}",
        f"{result.libtorch_resident_mib:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/compare", description=__doc__)
    workloads = list(MULTIPLY_ADDS)
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=workloads)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.4, help="of each run")
    parser.add_argument("--batch", type=int, default=0, help="in place of each workload's own")
    parser.add_argument("--odd-widths", action="store_true", help="hidden layers one narrower")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the results in")
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--torch", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if min(options.threads, options.rounds) < 1 or options.seconds <= 0 or options.batch < 0:
        parser.error("--threads, --rounds, --seconds and --batch must be positive")
    return options


def main() -> None:
    options = parse_options()
    usual_sizes = options.batch == 0 and not options.odd_widths
    peak = float(run([str(options.programs / "fma_peak"), str(options.threads)], {}))
    print(f"The FMA peak of {options.threads} threads is {peak:.0f} GFLOP/s.\n\n{HEADER}")
    results = []
    for workload in options.workloads:
        results.append(race(workload, options))
        print(row(results[-1], peak, usual_sizes), flush=True)
    if options.chart:
        bars = [(r.workload, r.ratio, r.resident_mib / r.libtorch_resident_mib) for r in results]
        options.chart.write_text(draw_chart(bars))


if __name__ == "__main__":
    main()
