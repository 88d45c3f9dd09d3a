"""Lets contenders take turns, so that a machine's changing speed cancels out of their ratios."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field

from contenders import Contender, Report

# After a third of the rounds, a rival drops out if its quickest step is this much behind another's.
CUT = 1.25


@dataclass(frozen=True)
class Runs:
    """One contender's, with a report for each round."""

    name: str
    reports: list[Report] = field(default_factory=list)

    def each(self, key: str) -> list[float]:
        return [report[key] for report in self.reports]

    @property
    def milliseconds(self) -> float:
        return statistics.median(self.each("median_us")) / 1000

    def ratios(self, other: "Runs") -> list[float]:
        """How many times faster this was, in each round."""
        pairs = zip(self.each("median_us"), other.each("median_us"), strict=True)
        return [theirs / ours for ours, theirs in pairs]

    def times_faster(self, other: "Runs") -> float:
        return statistics.median(self.ratios(other))


def race(
    ours: Mapping[str, Contender], rivals: Mapping[str, Contender], rounds: int
) -> tuple[dict[str, Runs], Runs]:
    """Returns the runs of all, and those of the best rival."""
    contenders = {**ours, **rivals}
    runs = {name: Runs(name) for name in contenders}
    left = list(rivals)
    for done in range(rounds):
        if done >= rounds / 3:
            quickest = {name: min(runs[name].each("min_us")) for name in left}
            left = [name for name in left if quickest[name] <= CUT * min(quickest.values())]
        for name in [*ours, *left]:
            runs[name].reports.append(contenders[name]())
    return runs, min((runs[name] for name in left), key=lambda rival: rival.milliseconds)
