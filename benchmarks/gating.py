"""How often `compare` raises a false alarm, and how often it catches a real slowdown.

Usage: python -m benchmarks.gating [TRIALS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch

import bundler
import inflaters
import mobile_runtime
from benchmarks import measure

LIMIT = 0.02


class Repeated(torch.nn.Module):
    """One block, many times over: 21 times is 5% more work than 20."""

    def __init__(self, times: int) -> None:
        super().__init__()
        self.times, self.block = times, torch.nn.Conv2d(24, 24, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.times):
            x = self.block(x).relu()
        return x


def write(path: Path, times: int) -> Path:
    torch.manual_seed(0)
    model = torch.jit.script(Repeated(times).eval())
    bundler.save(bundler.bundle(model, [(inflaters.randn(1, 24, 28, 28),)]), path)
    return path


def means_of_ten(old: Path, new: Path) -> float:
    """The usual way: warm up, take the mean of ten calls, and then the same for the other."""
    result = [mobile_runtime.benchmark(path, processes=1, warmup=5, runs=10) for path in (old, new)]
    first, second = (statistics.mean(one.results[0].times_us) for one in result)
    return second / first


def main(trials: int = 40) -> None:
    measure.start()
    with tempfile.TemporaryDirectory() as folder:
        old = write(Path(folder, "old.ptl"), 20)
        cases = {"against itself": old, "5% slower": write(Path(folder, "new.ptl"), 21)}
        rows, seconds = [], []
        for name, new in cases.items():
            ours, usual = [], 0
            for _ in range(trials):
                start = time.monotonic()
                ours += mobile_runtime.compare(old, new, max_slowdown=LIMIT).results
                seconds.append(time.monotonic() - start)
                usual += means_of_ten(old, new) > 1 + LIMIT
            ratios = sorted(row.ratio for row in ours)
            spread = f"{ratios[0]:.3f} to {ratios[-1]:.3f}"
            rows.append((name, sum(row.too_slow for row in ours), usual, spread))
    measure.report(
        (f"alarms in {trials} trials", "compare", "mean of ten", "compare's ratios"), rows
    )
    call = statistics.median(row.old.median_us for row in ours if row.old) / 1000
    print(f"A call takes {call:.1f} ms, and a default compare {max(seconds):.1f} s at most.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
