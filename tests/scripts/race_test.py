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
    def race(self, tally: str) -> subprocess.CompletedProcess[str]:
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
        return subprocess.run([sys.executable, "-B", RACE, *flags], capture_output=True, text=True)

    def test_compares_with_the_best_configuration(self) -> None:
        run = self.race("memory=20; time=$((2000 / $2))")
        self.assertIn(
            "| mnist_mlp | OpenBLAS, 1 | 2 | 2.00 | 2.00-2.00 | 1.5 | 2.00 | 3.00 | 2.00 | 64% |",
            run.stdout,
        )
        self.assertEqual(run.returncode, 0)

    def test_reports_each_miss(self) -> None:
        run = self.race("memory=50; time=$((2000 * $2))")
        for miss in "0.50 times libtorch's best", "0.75 eager", "0.50 times one", "50% of libtorch":
            self.assertIn(f"Missed: mnist_mlp: {miss}", run.stdout)
        self.assertEqual(run.returncode, 1)


if __name__ == "__main__":
    unittest.main()
