"""The tables of the training workloads, against libtorch."""

import statistics
from argparse import Namespace
from copy import copy
from pathlib import Path

from chart import draw_chart
from contenders import Command, with_each_blas
from markdown_table import print_header, print_row, ratio_cells, time_cell
from rounds import race
from work import multiply_adds

SIZES = {
    "Batch 1": (1, False),
    "Batch 7": (7, False),
    "Batch 1,000": (1000, False),
    "Odd widths": (0, True),
}
BFLOAT16_WORKLOADS = ("wide_mlp", "resnet8", "lstm", "transformer")
BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}

# In multiply-adds: above the first, one thread is no match for several, and above the second, a
# step takes a good part of a second.
SHORT_STEP = 5e8
LONG_STEP = 2e10


def _words(program: str, workload: str, threads: int, options: Namespace) -> list[str | Path]:
    return [options.programs / program, workload, str(threads), str(options.seconds)]


def _tally(workload: str, threads: int, options: Namespace, *flags: str) -> Command:
    sizes = [f"--batch={options.batch}", f"--odd_widths={options.odd_widths}"]
    return Command([*_words("tally_bench", workload, threads, options), *sizes, *flags])


def _libtorch(workload: str, options: Namespace) -> dict[str, Command]:
    sizes = {"BENCH_BATCH": str(options.batch), "BENCH_ODD_WIDTHS": str(int(options.odd_widths))}
    short = multiply_adds(workload, options.batch) < SHORT_STEP
    rivals = {}
    for threads in sorted({1, options.threads}) if short else [options.threads]:
        plain = Command(_words("libtorch_bench", workload, threads, options), sizes)
        for blas, command in with_each_blas(plain, options.torch).items():
            rivals[f"{blas}, {threads}"] = command
    return rivals


def print_float32(options: Namespace) -> None:
    measure_peak = Command([options.programs / "fma_peak", str(options.threads)])
    peak = max(float(measure_peak.output()) for _ in range(options.rounds))
    print(f"The FMA peak of {options.threads} threads is {peak:.0f} GFLOP/s.\n")
    times = [
        "Its step, ms",
        "Tally's",
        "Times faster",
        "Range",
        "Eager",
        "To one thread",
        "Of peak",
    ]
    memory = ["Resident, MiB", "libtorch's", "Share"]
    print_header(["Workload", "libtorch's best, threads"], times + memory)
    bars, eager_ratios = [], []
    for workload in options.workloads:
        ours = {
            "eager": _tally(workload, options.threads, options, "--eager"),
            "alone": _tally(workload, 1, options),
            "tally": _tally(workload, options.threads, options),
        }
        rivals = _libtorch(workload, options)
        runs, best = race(ours, rivals, options.rounds)
        tally = runs["tally"]
        # Its quickest settings keep freed memory, so its memory is also measured without them.
        lean = next(iter(rivals.values())).adding(BENCH_KEEP_HEAP="0")()["peak_rss_mib"]
        theirs = min(lean, *(mib for name in rivals for mib in runs[name].each("peak_rss_mib")))
        resident = max(tally.each("peak_rss_mib"))
        gigaflops = 2e-6 * multiply_adds(workload, options.batch) / tally.milliseconds
        bars.append((workload, tally.times_faster(best), resident / theirs))
        eager_ratios.append(runs["eager"].times_faster(best))
        print_row(
            f"`{workload}`",
            best.name,
            time_cell(best),
            time_cell(tally),
            *ratio_cells(tally, best),
            f"{eager_ratios[-1]:.2f}",
            f"{tally.times_faster(runs['alone']):.2f}",
            f"{gigaflops / peak:.0%}" if gigaflops > 0 and not options.odd_widths else "",
            f"{resident:.0f}",
            f"{theirs:.0f}",
            f"{resident / theirs:.0%}",
        )
    _, ratios, shares = zip(*bars, strict=True)
    ratio, eager, share = map(statistics.geometric_mean, (ratios, eager_ratios, shares))
    print_row(
        "Geometric mean", *[""] * 3, f"{ratio:.2f}", "", f"{eager:.2f}", *[""] * 4, f"{share:.0%}"
    )
    if options.chart:
        options.chart.write_text(draw_chart(bars))


def _times_faster_at(workload: str, batch: int, odd_widths: bool, options: Namespace) -> float:
    options = copy(options)
    options.batch, options.odd_widths, options.seconds = batch, odd_widths, options.seconds / 4
    rounds = 1 if multiply_adds(workload, batch) > LONG_STEP else min(3, options.rounds)
    ours = {"tally": _tally(workload, options.threads, options)}
    runs, best = race(ours, _libtorch(workload, options), rounds)
    return runs["tally"].times_faster(best)


def print_sizes(options: Namespace) -> None:
    print("Times faster than libtorch's best.\n")
    print_header(["Workload"], list(SIZES))
    for workload in options.workloads:
        if workload != "tiny_op":
            ratios = [_times_faster_at(workload, *sizes, options) for sizes in SIZES.values()]
            print_row(f"`{workload}`", *(f"{ratio:.2f}" for ratio in ratios))


def print_bfloat16(options: Namespace) -> None:
    if flags := BFLOAT16_FLAGS & set(options.cpuinfo.read_text().split()):
        print(f"This processor has bfloat16 instructions: {', '.join(sorted(flags))}.\n")
    else:
        print("This processor has no bfloat16 instructions, so their gain is unmeasured.\n")
    print_header(
        ["Workload", "libtorch's best"],
        ["Its step, ms", "In bfloat16", "Tally's", "Times faster", "Range", "To float32", "Range"],
    )
    for workload in (name for name in options.workloads if name in BFLOAT16_WORKLOADS):
        ours = {
            "single": _tally(workload, options.threads, options),
            "half": _tally(workload, options.threads, options, "--bfloat16"),
        }
        single = _libtorch(workload, options)
        rivals = {f"float32, {name}": command for name, command in single.items()}
        # Without the instructions, one of its steps can take minutes.
        half = single[f"MKL, {options.threads}"].adding(BENCH_BFLOAT16="1")
        trouble = half.trouble(seconds=10 * options.seconds + 1)
        runs, best = race(ours, rivals if trouble else rivals | {"bfloat16": half}, options.rounds)
        print_row(
            f"`{workload}`",
            best.name,
            time_cell(best),
            trouble or time_cell(runs["bfloat16"]),
            time_cell(runs["half"]),
            *ratio_cells(runs["half"], best),
            *ratio_cells(runs["half"], runs["single"]),
        )
