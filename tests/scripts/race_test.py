"""Runs benchmarks/compare's race on stand-ins whose times are known."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

RACE = Path(__file__).parents[2] / "benchmarks" / "race" / "race.py"
REPORT = """echo "$0 $* $LD_PRELOAD" >>"$LOG"
printf '{"median_us": %s, "min_us": %s, "peak_rss_mib": %s' "$time" "$time" "$memory"
echo ", \\"peak_mib\\": 40, \\"difference\\": ${difference-1e-6}, \\"loss\\": ${loss-0}}"
"""

# Quickest with OpenBLAS on one thread.
LIBTORCH = 'memory=100; time=$((3000 * $2)); [ -n "$LD_PRELOAD" ] && time=$((2000 * $2))'
PEERS = """memory=3000; loss=4; time=9000
case "$3 $LD_PRELOAD" in *fused*) time=6000;; *openblas*) time=4500;; esac"""
MODELS = "memory=50; loss=4; time=3000"


class RaceTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name in "lib/libomp.so", "lib/libopenblas.so.0", "made_by.py", "minilm.fused.onnx":
            self.write(name, "")
        self.write("cpuinfo", "model name\t: Abacus\nflags\t: avx2 fma")
        self.write("fma_peak", "echo 200")
        self.stand_in("libtorch_bench", LIBTORCH)
        self.stand_in("tally_bench", "memory=20; time=$((2000 / $2))")
        self.resident("venv/bin/python", PEERS)
        self.resident("exported_models", MODELS)

    def write(self, name: str, script: str) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\nLOG={self.folder}/log\n{script}\n")
        path.chmod(0o755)

    def stand_in(self, name: str, settings: str) -> None:
        self.write(name, f"{settings}\n{REPORT}")

    def resident(self, name: str, settings: str) -> None:
        self.write(name, f"while read -r _; do\nturn=$((turn + 1))\n{settings}\n{REPORT}done")

    def race(self, table: str, *more: str, status: int = 0) -> str:
        flags = [f"--{name}={self.folder}" for name in ("programs", "torch", "models")]
        flags += [f"--cpuinfo={self.folder}/cpuinfo", f"--tables={table}", "--workloads=mnist_mlp"]
        command = [sys.executable, "-B", str(RACE), *flags, "--rounds=1", *more]
        run = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(run.returncode, status, run.stderr)
        widths = {line.count("|") for line in run.stdout.splitlines() if line.startswith("|")}
        self.assertLessEqual(len(widths), 1, run.stdout)
        return run.stdout + run.stderr

    def test_compares_with_the_best_configuration(self) -> None:
        self.assertIn(
            "| `mnist_mlp` | OpenBLAS, 1 | 2.00 | 1.00 | 2.00 | 2.00-2.00 "
            "| 2.00 | 2.00 | 64% | 20 | 100 | 20% |\n",
            self.race("float32"),
        )

    def test_the_mean_is_geometric(self) -> None:
        self.stand_in("tally_bench", "memory=20; time=1000; [ $1 = lenet ] && time=250")
        output = self.race("float32", "--workloads", "mnist_mlp", "lenet")
        self.assertIn("| Geometric mean |  |  |  | 4.00 |  | 4.00 |  |  |  |  | 20% |", output)

    def test_prints_and_draws_where_tally_is_slower(self) -> None:
        self.stand_in("tally_bench", "memory=50; time=$((2000 * $2))")
        output = self.race("float32", f"--chart={self.folder}/speed.svg")
        self.assertIn("| 0.50 | 0.50-0.50 | 0.50 | 0.50 | 16% | 50 | 100 | 50% |", output)
        chart = (self.folder / "speed.svg").read_text()
        self.assertIn(">0.50× as fast<", chart)
        self.assertIn(">50%<", chart)

    def test_only_rivals_that_are_far_behind_drop_out(self) -> None:
        self.stand_in("libtorch_bench", f"{LIBTORCH}; [ $time = 3000 ] && time=2400")
        self.race("sizes", "--rounds=3", "--workloads=gluon_mlp")
        log = (self.folder / "log").read_text()
        turns = [log.count(f"libtorch_bench gluon_mlp {threads} ") for threads in (1, 2)]
        self.assertEqual(turns, [4 * 2 * 3, 4 * 2 * 1])  # Sizes, libraries and rounds.

    def test_both_sides_take_the_other_sizes(self) -> None:
        self.stand_in("libtorch_bench", "memory=1; time=$((BENCH_BATCH + 5 * BENCH_ODD_WIDTHS))")
        self.stand_in("tally_bench", 'memory=1; time=1; case "$*" in *=7*|*=True) time=2;; esac')
        self.assertIn("| `mnist_mlp` | 1.00 | 3.50 | 1000.00 | 2.50 |", self.race("sizes"))

    def test_bfloat16_meets_the_better_precision(self) -> None:
        self.stand_in("tally_bench", 'memory=1; time=1500; [ "$6" = --bfloat16 ] && time=1000')
        for bfloat16, cells in {
            "time=3000": "bfloat16 | 3.00 | 3.00 | 1.00 | 3.00",
            "time=9000": "float32, OpenBLAS, 2 | 4.00 | 9.00 | 1.00 | 4.00",
            "exit 1": "float32, OpenBLAS, 2 | 4.00 | fails | 1.00 | 4.00",
            "exec sleep 60": "float32, OpenBLAS, 2 | 4.00 | too slow | 1.00 | 4.00",
        }.items():
            self.stand_in("libtorch_bench", f'{LIBTORCH}; [ "$BENCH_BFLOAT16" ] && {bfloat16}')
            output = self.race("bfloat16", "--workloads=lstm", "--seconds=0.001")
            self.assertRegex(output.replace("|", "/"), f"{cells} / .* / 1.50 /".replace("|", "/"))

    def test_says_whether_the_processor_has_bfloat16(self) -> None:
        self.assertRegex(self.race("bfloat16"), "(?s)^Abacus, .* has no bfloat16 instructions")
        self.write("cpuinfo", "flags\t: avx2 avx512_bf16")
        self.assertIn("has bfloat16 instructions: avx512_bf16.", self.race("bfloat16"))

    def test_inference_meets_each_best_rival(self) -> None:
        output = self.race("inference")
        self.assertIn("224 | ONNX Runtime | 9.00 | 3.00 | 3.00 | 3.00-3.00 | 1e-06 |", output)
        self.assertIn("tokens | ONNX Runtime, fused | 6.00 | 3.00 | 2.00 |", output)
        self.assertIn("after 128 | PyTorch, OpenBLAS | 4.50 | 3.00 | 1.50 |", output)

    def test_stops_when_answers_differ(self) -> None:
        self.resident("exported_models", f"{MODELS}; difference=0.01; loss=5")
        self.assertIn("resnet18 in Tally differs", self.race("inference", status=1))
        self.assertIn("The first loss differs", self.race("tuning", status=1))

    def test_tuning_follows_the_loss_to_the_last_step(self) -> None:
        self.resident("exported_models", f'{MODELS}; [ "$turn$5" = 50--budget=900 ] && loss=4.02')
        output = self.race("tuning")
        self.assertIn("| PyTorch, OpenBLAS | 4.50 | 1 |  |  | 3,000 | 0.000% |", output)
        self.assertIn("within 900 MiB | 3.00 | 1.50 | 1.50-1.50 | 40 | 50 | 0.500% |", output)

    def test_says_when_the_models_are_missing(self) -> None:
        (self.folder / "made_by.py").unlink()
        for table in "inference", "tuning":
            self.assertIn("Skipped: scripts/setup-models", self.race(table))

    def test_stops_when_a_program_fails(self) -> None:
        for program, table in ("tally_bench", "float32"), ("exported_models", "inference"):
            self.write(program, "exit 3")
            self.assertRegex(self.race(table, status=1), f"{program} .* failed with status 3")


if __name__ == "__main__":
    unittest.main()
