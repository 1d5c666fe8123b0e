"""How often `compare` raises a false alarm, and how often it catches a real slowdown."""

import argparse
import contextlib
import statistics
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

import torch
from torch.jit.mobile import _load_for_lite_interpreter

import bundler
import inflaters
import mobile_runtime
from benchmarks import measure
from benchmarks.load import Cost, costing, neighbours
from mobile_runtime.wire.results import Measure

BLOCKS = 100
# For each measure: the limit, and the blocks that the slower model has on top.
GATES: dict[Measure, tuple[float, int]] = {"instructions": (0.005, 1), "time": (0.01, 3)}


class Repeated(torch.nn.Module):
    """One block, many times over: 101 times is 1% more work than 100."""

    def __init__(self, times: int, channels: int) -> None:
        super().__init__()
        self.times, self.block = times, torch.nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.times):
            x = self.block(x).relu()
        return x


def write(path: Path, times: int, channels: int = 8, side: int = 16) -> Path:
    torch.manual_seed(0)
    model = torch.jit.script(Repeated(times, channels).eval())
    bundler.save(bundler.bundle(model, [(inflaters.randn(1, channels, side, side),)]), path)
    return path


def mean_of_ten(path: Path) -> float:
    """The usual way: warm up, and take the mean of ten calls."""
    model = _load_for_lite_interpreter(str(path))
    inputs = model.run_method("get_bundled_input_for_forward", 0)
    with torch.no_grad():
        return statistics.mean(timeit.repeat(lambda: model(*inputs), number=1, repeat=15)[5:])


def trials(old: Path, new: Path, count: int, kind: Measure, **options: Any) -> tuple[object, ...]:
    limit, rows, usual = GATES[kind][0], [], 0
    costs: list[Cost] = []
    for _ in range(count):
        with costing() as cost:
            result = mobile_runtime.compare(old, new, max_slowdown=limit, measure=kind, **options)
        (row,) = result.results
        rows.append(row)
        costs.append(cost)
        usual += mean_of_ten(old) * (1 + limit) < mean_of_ten(new)
        size = f"{row.old.median_us:.0f} µs" if row.old else row.old_count
        print(kind, new.stem, f"{row.ratio:.4f}", row.outcome, cost, size, file=sys.stderr)
    ratios, seconds = sorted(row.ratio or 1 for row in rows), [cost.seconds for cost in costs]
    return (
        sum(row.too_slow for row in rows),
        sum(row.outcome == "inconclusive" for row in rows),
        usual,
        f"{ratios[0]:.4f} to {ratios[-1]:.4f}",
        f"{statistics.median(seconds):.0f}, {max(seconds):.0f}",
        f"{statistics.median(cost.cpu_seconds for cost in costs):.0f}",
        f"{statistics.mean(cost.load for cost in costs):.1f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--measure", choices=GATES, help="Try only this one.")
    parser.add_argument("--device", default="local")
    parser.add_argument("--runner")
    parser.add_argument("--no-load", action="store_true", help="For a machine that is busy anyway.")
    flags = parser.parse_args()
    measure.start()
    rows, options = [], {"device": flags.device, "runner": flags.runner}
    load = contextlib.nullcontext() if flags.no_load else neighbours()
    with tempfile.TemporaryDirectory() as folder, load:
        old = write(Path(folder, "same.ptl"), BLOCKS)
        for kind in [flags.measure] if flags.measure else GATES:
            more = GATES[kind][1]
            slower = write(Path(folder, "slower.ptl"), BLOCKS + more)
            for name, new in (("itself", old), (f"{more}% more", slower)):
                rows.append((f"{kind}, {name}", *trials(old, new, flags.trials, kind, **options)))
    header = "alarms", "inconclusive", "mean of ten", "ratios", "median, most s", "CPU s", "load"
    measure.report((f"in {flags.trials} trials", *header), rows)


if __name__ == "__main__":
    main()
