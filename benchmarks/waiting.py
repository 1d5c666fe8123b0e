"""How long `gate`, `verify` and `bench` keep you waiting, as whole processes.

Each command is set beside its reference. They run by turns, and a row is the median of the ratios.

Usage: python -m benchmarks.waiting [gate] [bench]
"""

import contextlib
import io
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from benchmarks import measure
from bundler.cli import main as command_line
from mobile_runtime.worker.native.build import build_runner

ROUNDS, MODELS, SAMPLES = 5, 10, 1000
_PROGRAM = (sys.executable, "-m", "bundler")
_GATE = '[[tool.model-bundler.gate]]\npath = "models/*"\nagainst = "old"\n'
_BRIEFLY = ("--processes", 1, "--warmup", 0, "--runs", 3)
# ExecuTorch's check of a .bpte, through its public module and through the bare binding behind it.
_STOCK = """
import os, sys
os.dup2(1, 2)
import torch
from executorch.extension.pybindings.{} import _load_bundled_program_from_buffer as load
load(open(sys.argv[1], "rb").read()).verify_result_with_bundled_expected_output("forward", 0)
"""
Row = tuple[str, str, str]  # a command's name, its reference's, and the most that the ratio may be


def prepare(*words: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        command_line(list(map(str, words)), standalone_mode=False)


def write_model(folder: Path, *, changed: bool) -> None:
    """Write a small classifier as model.ptl and model.pte. The change keeps its answers."""
    torch.manual_seed(0)
    nn, last = torch.nn, torch.nn.Linear(8, 10)
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), last
    )
    last.bias.data += 1e-7 * changed
    folder.mkdir()
    (folder / "bare.ptl").write_bytes(measure.stock_lite_saver(torch.jit.script(model.eval())))
    prepare("add", folder / "bare.ptl", "-i", "randn:1x3x32x32", "-o", folder / "model.ptl")
    prepare("convert", folder / "model.ptl", "-o", folder / "model.pte")


def write_project(folder: Path, suffix: str, count: int) -> Path:
    """Return the config of a project with that many changed models, and no limit on speed."""
    project = folder / f"{count}{suffix}"
    for source, target in (("old", "old"), ("new", "models")):
        (project / target).mkdir(parents=True)
        for number in range(count):
            shutil.copy(folder / source / f"model{suffix}", project / target / f"{number}{suffix}")
    (project / "pyproject.toml").write_text(_GATE)
    return project / "pyproject.toml"


def race(commands: Mapping[str, Sequence[object]], rows: Sequence[Row], rounds: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for turn in range(rounds):
        for name in list(commands)[:: -1 if turn % 2 else 1]:
            seconds[name].append(measure.process(commands[name])[0])

    def cells(name: str, reference: str, target: str) -> tuple[str, ...]:
        ratios = (a / b for a, b in zip(seconds[name], seconds[reference], strict=True))
        ours, theirs = (f"{statistics.median(seconds[x]):.2f} s" for x in (name, reference))
        return name, ours, reference, theirs, f"{statistics.median(ratios):.2f}", target

    header = "command", "time", "reference", "its time", "ratio", "target"
    measure.report(header, [cells(*row) for row in rows])


def gates(folder: Path) -> None:
    write_model(folder / "old", changed=False)
    write_model(folder / "new", changed=True)
    commands: dict[str, Sequence[object]] = {}
    rows: list[Row] = []
    for suffix in (".pte", ".ptl"):
        verify = f"verify one {suffix}"
        commands[verify] = [*_PROGRAM, "verify", folder / f"new/model{suffix}"]
        for count, target in ((1, "1.5"), (MODELS, "3")):
            config = write_project(folder, suffix, count)
            commands[f"gate {count} {suffix}"] = [*_PROGRAM, "gate", "--config", config]
            rows.append((f"gate {count} {suffix}", verify, target))
    prepare("extract", folder / "new/model.pte", "--run", "-o", folder / "model.bpte")
    for name, module in ((".bpte check", "portable_lib"), (".bpte check, bare binding", "_C")):
        commands[name] = [sys.executable, "-c", _STOCK.format(module), folder / "model.bpte"]
        rows.append(("verify one .pte", name, ""))
    race(commands, rows, ROUNDS)


def benches(folder: Path) -> None:
    """Use the runner, as benchmarks.scale does. Of Python's worker, show the time of one load."""
    linear = torch.jit.script(torch.nn.Linear(4, 4).eval())
    (folder / "linear.ptl").write_bytes(measure.stock_lite_saver(linear))
    prepare("add", folder / "linear.ptl", "-i", "ones:1x4", "-o", folder / "one.ptl")
    prepare("convert", folder / "one.ptl", "-o", folder / "one.pte")
    runner = build_runner(folder=folder / "runner", engines=["executorch"])
    commands: dict[str, Sequence[object]] = {}
    loads = []
    for count in (SAMPLES, 10 * SAMPLES):
        model, spec, result = (folder / f"{count}{x}" for x in (".pte", ".toml", ".json"))
        rows = (f'[[sample]]\ninputs = ["full:1x4,value={n}"]\n' for n in range(count))
        spec.write_text("".join(rows))
        prepare("add", folder / "one.pte", "--replace", "--spec", spec, "-o", model)
        native = "--device", "native", "--runner", runner, "-o", f"{model}.html"
        commands[f"bench {count:,} samples"] = [*_PROGRAM, "bench", model, *_BRIEFLY, *native]
        prepare("bench", model, "--sample", 0, "--runs", 3, "-o", result)
        load_us = json.loads(result.read_text())["results"][0]["load_us"]
        loads.append((f"{count:,} samples", f"{load_us / 1000:.2f} ms"))
    few, many = commands
    race(commands, [(many, few, "11")], 1)
    measure.report(("on the device local", "load"), loads)


def main() -> None:
    measure.start()
    parts = {"gate": gates, "bench": benches}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
