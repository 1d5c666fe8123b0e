"""What measuring adds to a call, against a bare C++ loop."""

import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import bundler
import mobile_runtime
from benchmarks import measure
from benchmarks.gating import write
from mobile_runtime.intervals import Estimate
from mobile_runtime.native.building import build_runner


def main() -> None:
    measure.start()
    with tempfile.TemporaryDirectory() as scratch:
        folder, source = Path(scratch), Path(__file__).with_name("bare_loop.cpp")
        runner = build_runner(folder=folder / "ours")
        loop = build_runner(folder=folder / "bare", defines=[f"PROGRAM={source}"], engines=["lite"])
        bundler.save(bundler.bundle(measure.identity(), [(torch.ones(1),)]), folder / "empty.ptl")

        def pair(model: Path, device: str, runs: int, batch: int, turn: int) -> dict[str, float]:
            """Short runs, which take turns at going first, as the machine's speed wanders."""
            options: dict[str, Any] = {"processes": 1, "warmup": 10, "runs": runs, "cpus": [0]}
            options |= {"device": device, "runner": runner if device == "native" else None}
            command = ["taskset", "-c", "0", str(loop), str(model), str(runs // batch), str(batch)]
            sides = {
                "ours": lambda: mobile_runtime.benchmark(model, **options).results[0].median_us,
                "bare": lambda: float(subprocess.check_output(command)),
            }
            return {name: sides[name]() for name in list(sides)[:: -1 if turn % 2 else 1]}

        rows, model = [], write(folder / "work.ptl", 7)
        for device, rounds in (("native", 150), ("local", 30)):
            work = [pair(model, device, 30, 1, turn) for turn in range(rounds)]
            empty = [pair(folder / "empty.ptl", device, 10_000, 200, turn) for turn in range(6)]
            ratios = [times["ours"] / times["bare"] for times in work]
            low, high = Estimate.of([np.log(ratios).tolist()]).interval()
            # A shared core runs at one of two speeds, so also compare the runs that had it alone.
            ours, bare = (np.percentile([t[side] for t in work], 10) for side in ("ours", "bare"))
            rows.append(
                (
                    device,
                    f"{statistics.median(times['bare'] for times in work) / 1000:.2f} ms",
                    f"{statistics.median(ratios):.3f} ({low:.3f} to {high:.3f})",
                    f"{ours / bare:.3f}",
                    f"{statistics.median(t['ours'] - t['bare'] for t in empty):+.2f} µs",
                )
            )
    measure.report(
        ("device", "a call", "ours / bare loop", "at the fastest tenth", "added to an empty call"),
        rows,
    )


if __name__ == "__main__":
    main()
