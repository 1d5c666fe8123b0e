"""What `add` and `strip` cost on a large file, beside a copy of it and beside `verify`.

Usage: python -m benchmarks.streaming [MEGABYTES]
"""

import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from benchmarks import measure
from bundler.lowering.xnnpack import lower

ROUNDS = 5
_BUNDLER = (sys.executable, "-m", "bundler")


def lite_file(folder: Path, megabytes: int) -> Path:
    path = folder / "model.ptl"
    measure.layers(megabytes)._save_for_lite_interpreter(str(path))
    return path


def program_file(folder: Path, megabytes: int) -> Path:
    """Two wide layers, as exporting takes long for each. XNNPACK is given their weights."""
    width, path = round(megabytes * 1e6 / (2 * 512 * 4)), folder / "model.pte"
    model = torch.nn.Sequential(torch.nn.Linear(512, width), torch.nn.Linear(width, 512))
    lower({"forward": torch.export.export(model.eval(), (torch.ones(1, 512),))}).save(path)
    return path


def commands(model: Path) -> dict[str, Sequence[object]]:
    """Return the commands in an order in which each finds its file. The first is the reference."""
    copy, added, recorded = (model.with_stem(stem) for stem in ("copy", "added", "recorded"))
    add = (*_BUNDLER, "add", model, "-i", "randn:1x512")
    return {
        # `add` and `strip` also wait for the disk, before they replace a file.
        "cp, then sync": ("sh", "-c", 'cp --reflink=never "$0" "$1" && sync "$1"', model, copy),
        "cp": ("cp", "--reflink=never", model, copy),
        "add --expect none": (*add, "--expect", "none", "-o", added),
        "strip": (*_BUNDLER, "strip", added, "-o", copy),
        "add": (*add, "-o", recorded),
        "verify": (*_BUNDLER, "verify", recorded),
    }


def report(title: str, named: Mapping[str, Sequence[object]]) -> None:
    rounds = [[measure.process(command) for command in named.values()] for _ in range(ROUNDS)]
    rows = []
    for index, name in enumerate(named):
        seconds = statistics.median(costs[index][0] for costs in rounds)
        ratios = (statistics.median(x[index][0] / x[copy][0] for x in rounds) for copy in (0, 1))
        memory = max(costs[index][1] for costs in rounds)
        rows.append(
            (name, f"{seconds:.2f} s", *map("{:.1f}".format, ratios), f"{memory / 1e6:.0f} MB")
        )
    measure.report((title, "time", "against cp and sync", "against cp", "largest process"), rows)


def main() -> None:
    measure.start()
    megabytes = int(sys.argv[1]) if sys.argv[1:] else 500
    for make in (lite_file, program_file):
        with tempfile.TemporaryDirectory() as folder:
            model = make(Path(folder), megabytes)
            report(f"{megabytes:,} MB {model.suffix}", commands(model))


if __name__ == "__main__":
    main()
