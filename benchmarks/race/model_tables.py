"""The tables of published models, against ONNX Runtime and PyTorch."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from contenders import Command, Resident, with_each_blas
from markdown_table import print_header, print_row, ratio_cells, time_cell
from rounds import race

PEERS = Path(__file__).parents[1] / "exported"
TOLERANCE = 1e-3  # Of an answer, as a share of its largest value, and of the first loss.


def _command(program: list[Path], task: str, options: Namespace, *more: str) -> Command:
    flags = [f"--threads={options.threads}", f"--seconds={options.seconds}", *more]
    return Command([*program, options.models, task, *flags])


def _tally(task: str, options: Namespace, *flags: str) -> Command:
    return _command([options.programs / "exported_models"], task, options, *flags)


def _peer(script: str, task: str, options: Namespace) -> Command:
    return _command([options.models / "venv/bin/python", PEERS / script], task, options)


def _onnx_runtime(task: str, options: Namespace) -> dict[str, Command]:
    rivals = {"ONNX Runtime": _peer("onnx_turns.py", task, options)}
    if (options.models / f"{task}.fused.onnx").exists():
        rivals["ONNX Runtime, fused"] = _peer("onnx_turns.py", f"{task}.fused", options)
    return rivals


def _pytorch(task: str, options: Namespace) -> dict[str, Command]:
    # Its heap keeps its memory, as libtorch_bench's does.
    command = _peer("torch_turns.py", task, options).adding(
        MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(1 << 40)
    )
    return {f"PyTorch, {blas}": it for blas, it in with_each_blas(command, options.torch).items()}


@contextmanager
def _loaded(commands: dict[str, Command]) -> Iterator[dict[str, Resident]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(closing(Resident(it))) for name, it in commands.items()}


def _skipped(options: Namespace) -> bool:
    if (options.models / "made_by.py").exists():
        return False
    print("Skipped: scripts/setup-models has not succeeded. It needs the network.")
    return True


def _require_agreement(name: str, difference: float) -> None:
    if not difference <= TOLERANCE:
        sys.exit(f"{name} differs from PyTorch by {difference:.1e}, so the times mean nothing")


def print_inference(options: Namespace) -> None:
    if _skipped(options):
        return
    print_header(
        ["Model, at batch 1", "Rival"],
        ["Its time, ms", "Tally's", "Times faster", "Range", "Answers differ by"],
    )
    for title, task, rivals_of in (
        ("ResNet-18, 224 x 224", "resnet18", _onnx_runtime),
        ("all-MiniLM-L6-v2, 128 tokens", "minilm", _onnx_runtime),
        ("distilgpt2, a token after 128", "token", _pytorch),
    ):
        with (
            _loaded({"Tally": _tally(task, options)}) as ours,
            _loaded(rivals_of(task, options)) as rivals,
        ):
            runs, best = race(ours, rivals, options.rounds)
        for name, run in runs.items():
            _require_agreement(f"{task} in {name}", max(run.each("difference")))
        tally = runs["Tally"]
        times = time_cell(best), time_cell(tally), *ratio_cells(tally, best)
        print_row(title, best.name, *times, f"{max(tally.each('difference')):.0e}")


def _loss_difference(program: Resident, plain: Resident) -> float:
    """The largest, as a share of the plain step's loss, over the steps that both took."""
    pairs = zip(program.reports, plain.reports, strict=False)
    return max(abs(a["loss"] / b["loss"] - 1) for a, b in pairs)


def print_tuning(options: Namespace) -> None:
    if _skipped(options):
        return
    plain, lean = "Tally", f"Tally, within {options.budget} MiB"
    commands = {
        lean: _tally("tuning", options, f"--budget={options.budget}"),
        plain: _tally("tuning", options),
    }
    with _loaded(commands) as ours:
        with _loaded(_pytorch("tuning", options)) as rivals:
            runs, best = race(ours, rivals, options.rounds)
        while len(ours[plain].reports) < options.steps:
            for program in ours.values():
                program()
    programs = ours | rivals
    first, *_, last = (report["loss"] for report in ours[plain].reports)
    _require_agreement("The first loss", abs(first / programs[best.name].reports[0]["loss"] - 1))

    print(f"In {len(ours[plain].reports)} steps, the loss goes from {first:.3f} to {last:.3f}.")
    print("Within the budget, the moments are bfloat16, and the fitted step keeps no gradients.\n")
    print_header(
        ["distilgpt2, AdamW, 4 x 128"],
        ["Step, ms", "Times faster", "Range", "Peak, MiB", "Resident, MiB", "Loss differs by"],
    )
    for name in best.name, plain, lean:
        end = programs[name].reports[-1]
        print_row(
            name,
            time_cell(runs[name]),
            *(ratio_cells(runs[name], best) if name in ours else ("1", "")),
            f"{end['peak_mib']:,.0f}" if name in ours else "",
            f"{end['peak_rss_mib']:,.0f}",
            "" if name == plain else f"{_loss_difference(programs[name], ours[plain]):.3%}",
        )
