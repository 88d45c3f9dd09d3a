"""Prints tables row by row, as their figures arrive."""

from rounds import Runs


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(words: list[str], numbers: list[str]) -> None:
    print_row(*words, *numbers)
    print("|" + "---|" * len(words) + "--:|" * len(numbers))


def time_cell(runs: Runs) -> str:
    return f"{runs.milliseconds:,.0f}" if runs.milliseconds >= 100 else f"{runs.milliseconds:#.3g}"


def ratio_cells(ours: Runs, theirs: Runs) -> tuple[str, str]:
    """How many times faster ours is, and the range of that over the rounds."""
    ratios = ours.ratios(theirs)
    return f"{ours.times_faster(theirs):.2f}", f"{min(ratios):.2f}-{max(ratios):.2f}"
