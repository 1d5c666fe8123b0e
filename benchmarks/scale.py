"""Every command at a usual size, and at ten times it.

Usage: python -m benchmarks.scale [KIND...]
"""

import os
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

import torch

import bundler
from benchmarks import measure
from mobile_runtime.worker.native.build import build_runner

SIZES = {"megabytes": 100, "samples": 1000, "methods": 20}
_SAMPLE = '[[sample]]\nmethod = "{}"\ninputs = ["full:1x{},value={}"]\n'


class Layers(torch.nn.Module):
    def __init__(self, megabytes: int, methods: int) -> None:
        super().__init__()
        self.width = 1024 if megabytes else 4
        count = max(round(megabytes / 4.2), 1)
        self.stack = torch.nn.Sequential(
            *(torch.nn.Linear(self.width, self.width) for _ in range(count))
        )
        self.names = ["forward", *(f"method{number}" for number in range(1, methods))]
        for name in self.names[1:]:
            setattr(self, name, types.MethodType(Layers.forward, self))

    def forward(self, x: torch.Tensor) -> Any:
        return self.stack(x)


def factory() -> tuple[Layers, dict[str, Any]]:
    """For `export`, which runs in a process of its own."""
    megabytes, samples, methods = map(int, os.environ["SCALE"].split())
    model = Layers(megabytes, methods)
    rows = [(torch.full((1, model.width), float(n)),) for n in range(samples - 1)]
    specs = {name: [bundler.InputSpec((1, model.width))] for name in model.names}
    return model, {"specs": specs, "samples": rows or None, "mode": "trace"}


def costs(kind: str, count: int, runner: Path) -> dict[str, tuple[float, int]]:
    size = {"megabytes": 0, "samples": 1, "methods": 1} | {kind: count}
    os.environ["SCALE"] = " ".join(map(str, size.values()))
    width = 1024 if size["megabytes"] else 4
    names = Layers(0, size["methods"]).names
    brief = "--processes 1 --warmup 0 --runs 3"
    commands = {
        "export": "export benchmarks.scale:factory -o {0}/first.ptl",
        "strip": "strip {0}/first.ptl -o {0}/bare.ptl",
        "add": "add {0}/bare.ptl --spec {0}/samples.toml -o {0}/model.ptl",
        "convert": "convert {0}/model.ptl -o {0}/model.pte",
    }
    for model in ("model.ptl", "model.pte"):
        path, suffix = f"{{0}}/{model}", model.removeprefix("model")
        # A fork of Python for each of 10,000 samples would take several minutes.
        timing = brief + " --device native --runner {runner}" * (suffix == ".pte")
        commands |= {
            f"inspect {suffix}": f"inspect {path}",
            f"extract {suffix}": f"extract {path} -o {path}.samples",
            f"size {suffix}": f"size {path}",
            f"verify {suffix}": f"verify {path}",
            f"bench {suffix}": f"bench {path} {timing} -o {path}.html",
            f"compare {suffix}": f"compare {path} {path} {timing}",
        }
    with tempfile.TemporaryDirectory() as folder:
        rows = (_SAMPLE.format(name, width, n) for name in names for n in range(size["samples"]))
        Path(folder, "samples.toml").write_text("".join(rows))
        program = [sys.executable, "-m", "bundler"]
        return {
            name: measure.process(
                [*program, *(w.format(folder, runner=runner) for w in command.split())]
            )
            for name, command in commands.items()
        }


def _row(name: str, usual: tuple[float, int], large: tuple[float, int]) -> tuple[str, ...]:
    ratios = (f"{after / before:.1f}" for before, after in zip(usual, large, strict=True))
    return name, f"{usual[0]:.1f} s", f"{usual[1] / 1e6:.0f} MB", *ratios


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        runner = build_runner(folder=Path(folder), engines=["executorch"])
        for kind in sys.argv[1:] or SIZES:
            usual, large = (costs(kind, SIZES[kind] * times, runner) for times in (1, 10))
            measure.report(
                (f"{SIZES[kind]:,} {kind}", "time", "memory", "at ten times: time", "memory ratio"),
                [_row(name, usual[name], large[name]) for name in usual],
            )


if __name__ == "__main__":
    main()
