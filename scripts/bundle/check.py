"""Checks Tally on this machine's GPU, offline. Exits with 1 if a stage fails or runs out of time.

Adds to summary.txt and logs.tar.gz in the results folder as it goes, so both outlast a kill.
"""

import argparse
import signal
import sys
import tempfile
import time
from pathlib import Path

from results import Results
from runner import Runner
from stages import BUNDLE, STAGES, describe_machine


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=BUNDLE / "results")
    parser.add_argument("--stages", nargs="+", choices=list(STAGES), default=list(STAGES))
    parser.add_argument("--seconds", type=float, default=500, help="the limit of each stage")
    options = parser.parse_args()
    if not options.seconds > 0:
        parser.error("--seconds must be positive")
    return options


def run_stages(runner: Runner, stages: list[str], seconds: float) -> bool:
    """A failure does not stop later stages."""
    verdicts = dict.fromkeys(stages, "NOT RUN, as the check was stopped")
    for stage in verdicts:
        if runner.stopped:
            break
        runner.begin(stage, seconds)
        runner.say(f"\n==> {stage}")
        start = time.monotonic()
        verdict = "passed" if STAGES[stage](runner) else "FAILED"
        verdicts[stage] = f"{verdict}, after {time.monotonic() - start:.0f} s"
        runner.say(f"{stage}: {verdicts[stage]}")
    if len(verdicts) > 1:
        runner.say("\n==> All stages")
        for stage, verdict in verdicts.items():
            runner.say(f"{stage}: {verdict}")
    return all(verdict.startswith("passed") for verdict in verdicts.values())


def main() -> None:
    options = parse_options()
    try:
        results = Results(options.results)
    except OSError as error:
        sys.exit(f"run: {error}; name another folder for the results")
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(results, Path(scratch))
        for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: runner.stop())
        runner.begin("machine", 15)
        describe_machine(runner)
        passed = run_stages(runner, options.stages, options.seconds)
    print(f"\nThe summary and the logs are in {options.results}")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
