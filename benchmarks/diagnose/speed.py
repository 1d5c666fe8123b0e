"""python -m benchmarks.diagnose.speed MODEL REFERENCE: the time of `diagnose` over `verify`'s."""

import os
import statistics
import subprocess
import sys
import time

_ROUNDS = 3


def _seconds(*words: str) -> tuple[float, float]:
    """Return the wall time, and the CPU time of the command with its workers."""
    start, before = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run([sys.executable, "-m", "bundler", *words], capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stderr)
    return time.perf_counter() - start, sum(os.times()[2:4]) - before


def main(model: str, reference: str) -> None:
    rounds = [
        (_seconds("diagnose", model, "--against", reference), _seconds("verify", model))
        for _ in range(_ROUNDS)
    ]
    for at, name in enumerate(("wall", "CPU")):
        ratios = [ours[at] / theirs[at] for ours, theirs in rounds]
        each = ", ".join(f"{ratio:.1f}" for ratio in ratios)
        print(f"{name} time: {statistics.median(ratios):.1f} times verify's ({each})")


if __name__ == "__main__":
    main(*sys.argv[1:])
