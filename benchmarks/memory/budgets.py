"""Compares the memory and time of fitted steps with the plain step's and PyTorch's.

Run it with a Python that has PyTorch. The programs of one net take their steps in turn.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from budget_chart import Point, draw_chart

BUDGETS = {
    "transformer": [135, 110],
    "decoder": [1400],
    "convolutional": [190, 125],
    "recurrent": [110],
    "dense": [100],
}
MIB = 1 << 20


def take_step(process: subprocess.Popen[str]) -> dict[str, float]:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    line = process.stdout.readline()
    if not line:
        sys.exit(f"{process.args!r} has failed")
    step: dict[str, float] = json.loads(line)
    return step


def measure(program: str, net: str, rounds: int, with_torch: bool) -> list[Point]:
    commands = {("Tally", "plain"): [program, net]}
    for budget in BUDGETS[net]:
        commands["Tally", f"budget {budget}"] = [program, net, f"--budget={budget}"]
    if with_torch:
        torch = [sys.executable, str(Path(__file__).with_name("torch_step.py")), net]
        commands["PyTorch", "plain"] = torch
        commands["PyTorch", "checkpoints"] = [*torch, "--checkpoints"]
    processes = []
    for command in commands.values():
        processes.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        take_step(processes[-1])
    turns = [[take_step(process) for process in processes] for _ in range(rounds)]
    for process in processes:
        process.communicate()
    if len({step["loss"] for step in turns[-1] if "loss" in step}) != 1:
        sys.exit(f"the fitted steps of {net} give another loss than the plain one")

    points = []
    for index, (framework, step) in enumerate(commands):
        ratio = statistics.median(turn[index]["seconds"] / turn[0]["seconds"] for turn in turns)
        last = turns[-1][index]
        points.append(Point(framework, step, last["peak"] / MIB, ratio))
        memory = f"{last['peak'] / MIB:,.0f} | {last['resident'] / MIB:,.0f}"
        print(f"| {net} | {framework}, {step} | {memory} | {ratio:.2f} |", flush=True)
    return points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of fitted_step")
    parser.add_argument("--nets", nargs="+", choices=list(BUDGETS), default=list(BUDGETS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tally-only", action="store_true")
    parser.add_argument("--chart", type=Path, help="where to write an SVG")
    options = parser.parse_args()
    print("| Net | Step | Peak, MiB | Resident, MiB | Time |\n|---|---|--:|--:|--:|")
    panels = {
        net: measure(options.program, net, options.rounds, not options.tally_only)
        for net in options.nets
    }
    if options.chart:
        options.chart.write_text(draw_chart(panels))


if __name__ == "__main__":
    main()
