"""Races Tally against libtorch, ONNX Runtime and PyTorch. In each round, the programs take turns.

Prints the medians of the rounds' ratios as Markdown tables, which docs/performance.md explains.
"""

import argparse
import re
from pathlib import Path

from model_tables import print_inference, print_tuning
from work import WORKLOADS
from workload_tables import print_bfloat16, print_float32, print_sizes

TABLES = {
    "float32": ("Training in float32", print_float32),
    "sizes": ("Other sizes", print_sizes),
    "bfloat16": ("Training in bfloat16", print_bfloat16),
    "inference": ("Inference", print_inference),
    "tuning": ("Fine-tuning", print_tuning),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benchmarks/compare", description=__doc__, allow_abbrev=False
    )
    parser.add_argument(
        "--tables", nargs="+", choices=list(TABLES), help="all, or with --workloads only float32"
    )
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each turn")
    parser.add_argument("--batch", type=int, default=0, help="in place of each workload's own")
    parser.add_argument("--odd-widths", action="store_true", help="hidden layers one narrower")
    parser.add_argument("--steps", type=int, default=50, help="of fine-tuning")
    parser.add_argument("--budget", type=int, default=900, help="for fine-tuning, in MiB")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the float32 table in")
    for folder in "--programs", "--torch", "--models":
        parser.add_argument(folder, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--cpuinfo", type=Path, default="/proc/cpuinfo", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.tables = options.tables or (["float32"] if options.workloads else list(TABLES))
    options.workloads = options.workloads or list(WORKLOADS)
    for name in "threads", "rounds", "seconds", "steps", "budget":
        if not getattr(options, name) > 0:
            parser.error(f"--{name} must be positive")
    if options.batch < 0:
        parser.error("--batch must be positive")
    if options.chart and "float32" not in options.tables:
        parser.error("--chart draws the table float32, so add that to --tables")
    return options


def main() -> None:
    options = parse_options()
    model = re.search(r"model name\s*: (.*)", options.cpuinfo.read_text())
    processor = model[1] if model else "An unnamed processor"
    print(f"{processor}, {options.threads} threads, {options.rounds} rounds.")
    for name in options.tables:
        title, print_table = TABLES[name]
        print(f"\n### {title}\n", flush=True)
        print_table(options)


if __name__ == "__main__":
    main()
