"""Runs the comparison with libtorch on stand-ins whose times are known."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

RACE = Path(__file__).parents[2] / "benchmarks" / "libtorch" / "race.py"
REPORT = 'echo "{\\"median_us\\": $time, \\"peak_rss_mib\\": $memory}"'

# Quickest with OpenBLAS on one thread.
LIBTORCH = 'memory=100; time=$((3000 * $2)); [ -n "$LD_PRELOAD" ] && time=$((2000 * $2))'


class RaceTest(unittest.TestCase):
    def race(self, tally: str, *more: str) -> subprocess.CompletedProcess[str]:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "lib").mkdir()
        for library in "libomp.so", "libopenblas.so.0":
            (folder / "lib" / library).touch()
        for name, script in {
            "fma_peak": "echo 200",
            "tally_bench": f"{tally}\n{REPORT}",
            "libtorch_bench": f"{LIBTORCH}\n{REPORT}",
        }.items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        flags = [f"--programs={folder}", f"--torch={folder}", "--workloads=mnist_mlp", "--rounds=1"]
        command = [sys.executable, "-B", str(RACE), *flags, *more]
        return subprocess.run(command, capture_output=True, text=True)

    def test_compares_with_the_best_configuration(self) -> None:
        run = self.race("memory=20; time=$((2000 / $2))")
        header, rule, row = run.stdout.splitlines()[-3:]
        self.assertEqual(
            row,
            "| mnist_mlp | OpenBLAS, 1 | 2 | 2.00 | 2.00-2.00 "
            "| 2.00 | 3.00 | 2.00 | 64% | 20 | 100 |",
        )
        self.assertEqual({header.count("|"), rule.count("|")}, {row.count("|")})
        self.assertEqual(run.returncode, 0)

    def test_prints_and_draws_where_tally_is_slower(self) -> None:
        chart = Path(self.enterContext(tempfile.TemporaryDirectory())) / "speed.svg"
        run = self.race("memory=50; time=$((2000 * $2))", f"--chart={chart}")
        self.assertIn("| 0.50 | 0.50-0.50 | 0.50 | 0.75 | 0.50 | 16% | 50 | 100 |", run.stdout)
        self.assertIn(">0.50× as fast<", chart.read_text())
        self.assertIn(">50%<", chart.read_text())
        self.assertEqual(run.returncode, 0)

    def test_stops_when_a_program_fails(self) -> None:
        run = self.race("exit 3")
        self.assertRegex(run.stderr, "tally_bench mnist_mlp .* failed with status 3")
        self.assertEqual(run.returncode, 1)


if __name__ == "__main__":
    unittest.main()
