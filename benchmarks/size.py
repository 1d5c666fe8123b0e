"""`size` against importing torch and loading the model: time, and peak memory."""

import compileall
import statistics
import sys
import tempfile
from pathlib import Path

import torch

import bundler
import inflaters
import mobile_runtime
from benchmarks import measure

LOAD = "import sys, torch; torch._C._load_for_lite_interpreter(sys.argv[1], torch.device('cpu'))"


def main() -> None:
    measure.start()
    rows = []
    for package in (bundler, inflaters, mobile_runtime):  # as pip leaves them, and torch too
        compileall.compile_dir(package.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        for megabytes, rounds in ((100, 15), (1000, 3)):
            plain = measure.layers(megabytes)
            bundled = bundler.bundle(plain, [(inflaters.randn(1, 512),)], expect=None)
            files = {name: Path(folder, f"{name}.ptl") for name in ("plain", "bundled", "flat")}
            plain._save_for_lite_interpreter(str(files["plain"]))
            plain._save_for_lite_interpreter(str(files["flat"]), _use_flatbuffer=True)
            bundler.save(bundled, files["bundled"])
            for name, path in files.items():
                ours = [sys.executable, "-m", "bundler", "size", "--no-download", path]
                runs = [
                    (measure.process(ours), measure.process([sys.executable, "-c", LOAD, path]))
                    for _ in range(rounds)
                ]
                rows.append(
                    (
                        f"{megabytes:,} MB, {name}",
                        f"{statistics.median(size[0] for size, _ in runs):.2f} s",
                        f"{statistics.median(load[0] / size[0] for size, load in runs):.1f}",
                        f"{max(size[1] for size, _ in runs) / 1e6:.0f} MB",
                    )
                )
    measure.report(("model", "size", "load / size", "peak memory"), rows)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    main()
