"""Runs the programs that race. Each turn of one gives a report, which it prints as JSON."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

Report = dict[str, float]
Contender = Callable[[], Report]


@dataclass(frozen=True)
class Command:
    words: list[str | Path]
    variables: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return " ".join(map(str, self.words))

    def adding(self, **variables: str) -> "Command":
        return Command(self.words, self.variables | variables)

    def environment(self) -> dict[str, str]:
        tuning = ("OMP_", "OPENBLAS_", "MKL_", "BENCH_")
        plain = {name: value for name, value in os.environ.items() if not name.startswith(tuning)}
        return plain | self.variables

    def output(self) -> bytes:
        finished = subprocess.run(self.words, env=self.environment(), stdout=subprocess.PIPE)
        if finished.returncode != 0:
            sys.exit(f"{self} failed with status {finished.returncode}")
        return finished.stdout

    def __call__(self) -> Report:
        report: Report = json.loads(self.output())
        return report

    def trouble(self, seconds: float) -> str | None:
        """Why this cannot race, if it fails or does not end in time."""
        try:
            finished = subprocess.run(
                self.words, env=self.environment(), capture_output=True, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            return "too slow"
        return "fails" if finished.returncode != 0 else None


class Resident:
    """A program that stays loaded, and takes a turn for each line that it reads."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self.reports: list[Report] = []
        self._process = subprocess.Popen(
            command.words, env=command.environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self()  # So that it has loaded and warmed up before another is timed.

    def __call__(self) -> Report:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), b"\n")
        line = self._process.stdout.readline()
        if not line:
            sys.exit(f"{self.command} failed with status {self._process.wait()}")
        self.reports.append(json.loads(line))
        return self.reports[-1]

    def close(self) -> None:
        self._process.communicate()


def with_each_blas(command: Command, torch: Path) -> dict[str, Command]:
    """A program that uses libtorch, with its own MKL and with OpenBLAS."""
    # OpenMP comes first, so that OpenBLAS shares libtorch's threads.
    libraries = [torch / "lib" / name for name in ("libomp.so", "libopenblas.so.0")]
    for library in libraries:
        if not library.exists():
            sys.exit(f"{library} is missing; install conda-forge's 'libopenblas=*=*openmp*' there")
    bound = command.adding(OMP_PROC_BIND="true")
    return {"MKL": bound, "OpenBLAS": bound.adding(LD_PRELOAD=":".join(map(str, libraries)))}
