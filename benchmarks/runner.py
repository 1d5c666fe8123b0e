"""What measuring adds to a call, against a bare C++ loop."""

import statistics
import subprocess
import tempfile
from pathlib import Path

import torch

import bundler
import mobile_runtime
from benchmarks import measure
from benchmarks.gating import write
from mobile_runtime.native.building import build_runner


def main() -> None:
    measure.start()
    with tempfile.TemporaryDirectory() as scratch:
        folder, source = Path(scratch), Path(__file__).with_name("bare_loop.cpp")
        runner = build_runner(folder=folder / "ours")
        loop = build_runner(folder=folder / "bare", defines=[f"PROGRAM={source}"])
        bundler.save(bundler.bundle(measure.identity(), [(torch.ones(1),)]), folder / "empty.ptl")

        def pair(model: Path, device: str, runs: int, batch: int) -> tuple[float, float]:
            program = runner if device == "native" else None
            options = {"processes": 1, "runs": runs, "cpus": [0]}
            result = mobile_runtime.benchmark(model, device=device, runner=program, **options)  # type: ignore[arg-type]
            command = ["taskset", "-c", "0", str(loop), str(model), str(runs // batch), str(batch)]
            return result.results[0].median_us, float(subprocess.check_output(command))

        rows, model = [], write(folder / "work.ptl", 9)
        for device, rounds in (("native", 31), ("local", 15)):
            work = [pair(model, device, 200, 1) for _ in range(rounds)]
            empty = [pair(folder / "empty.ptl", device, 10_000, 200) for _ in range(7)]
            rows.append(
                (
                    device,
                    f"{statistics.median(bare for _, bare in work) / 1000:.2f} ms",
                    f"{statistics.median(ours / bare for ours, bare in work):.3f}",
                    f"{statistics.median(ours - bare for ours, bare in empty):+.2f} µs",
                )
            )
    measure.report(("device", "a call", "ours / bare loop", "added to an empty call"), rows)


if __name__ == "__main__":
    main()
