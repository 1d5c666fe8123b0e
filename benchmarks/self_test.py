"""What a self-test costs, and how near to the limit its verdicts part from `verify`'s."""

import math
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.jit.mobile import _load_for_lite_interpreter

import bundler
import inflaters
from benchmarks import measure
from benchmarks.diagnose.networks import network
from bundler.targets.executorch import self_test
from bundler.targets.table import open_target
from mobile_runtime.manifest import CheckOptions
from samples.common import normalised
from tests.support import inputs
from tests.support.models import Identity
from tests.support.programs import Function, binding, decoded, program
from tests.support.self_tests import Case, noise, shelved, with_self_test

SHAPES = [(1, 10), (1, 1000), (1, 49152), (1, 1_000_000), (1, 128, 384), (1, 21, 400, 400)]
OUTPUTS, LATER = 60, 30
FEW, MANY = 12, 24  # samples
PHOTO = (1, 3, 224, 224)
CHECKS = [(), (), (), ("sqnr:40",), ("cosine:0.9999",), ("top1",)]
TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-4, torch.float16: 5e-3}
CHECK = "check_bundled_output_for_{}_0"


def costs(folder: Path) -> None:
    print("output             .ptl B  .pte B  arena B/element  µs/element: lite, ExecuTorch")
    for shape in SHAPES:
        size, x = math.prod(shape), torch.zeros(shape)
        model, sizes = Function(torch.sin), dict[str, int]()
        bare = {".ptl": torch.jit.trace(model, x), ".pte": program({"forward": (model, (x,))})}
        for suffix, own in bare.items():
            for wanted in (False, True):
                path = folder / f"model{suffix}"
                bundled = bundler.bundle(own, [(inflaters.rand(*shape),)], self_test=wanted)
                bundler.save(bundled, path)
                sizes[suffix] = path.stat().st_size - sizes.get(suffix, 0)
        plans = {plan.name: plan for plan in decoded(bundled.buffer).program.execution_plan}
        arena = sum(plans[CHECK.format("forward")].non_const_buffer_sizes)
        lite = _load_for_lite_interpreter(folder / "model.ptl")
        loaded = binding()._load_program_from_buffer(bundled.buffer)
        check, start = loaded.load_method(CHECK.format("forward")), time.process_time()
        lite.run_method("run_bundled_self_test")
        middle = time.process_time()
        check.call([x])
        spent = (middle - start) / size * 1e6, (time.process_time() - middle) / size * 1e6
        print(
            f"{shape!s:18} {sizes['.ptl']:6,} {sizes['.pte']:7,} {arena / size:16.1f}"
            f"  {spent[0]:.2f}, {spent[1]:.2f}"
        )


def further_samples() -> None:
    """What `--self-test` adds to a delegated .pte with 1,000 scores: checks, index and one call."""
    photos = [
        normalised(picture.rotate(angle))
        for angle in (0, 90, 180, 270)
        for picture in inputs.pictures().values()
    ][:MANY]
    linear = program({"forward": (torch.nn.Linear(10, 1000), (torch.ones(1, 10),))}, xnnpack=True)
    resnet = program({"forward": (network("resnet18"), (photos[0],))}, xnnpack=True)
    rows: dict[str, tuple[Any, list[Any]]] = {
        "Linear, noise": (linear, [inflaters.randn(1, 10, seed=n) for n in range(MANY)]),
        "Linear, stored inputs": (linear, [noise(1, 10, seed=n) for n in range(MANY)]),
        "ResNet-18, noise": (resnet, [inflaters.randn(PHOTO, seed=n) for n in range(MANY)]),
        "ResNet-18, photos": (resnet, photos),
        "ResNet-18, photos at 38 dB": (resnet, list(map(inflaters.image, photos))),
    }
    later = f"each of {FEW + 1}-{MANY}"
    measure.report(
        ("bytes added", "sample 1", "its one call", "sample 2", f"each of 2-{MANY}", later),
        [("target", "", 2000, "", "", 600)] + [(name, *_added(*row)) for name, row in rows.items()],
    )


def _added(bare: Any, values: list[Any]) -> list[int]:
    bundled = bundler.bundle(bare, [(x,) for x in values], limit=None)
    with open_target(bundled) as (_, target):
        manifest = target.model.bundle.manifest

        def added(count: int) -> int:
            first = [replace(x, samples=x.samples[:count]) for x in manifest.methods]
            with_test, without = (
                len(target.in_memory(replace(manifest, methods=tuple(first), self_test=x)).buffer)
                for x in (True, False)
            )
            return with_test - without

        one, two, few, many = map(added, (1, 2, FEW, MANY))
        with mock.patch.object(self_test, "OneCall", return_value=None):
            one_call = one - added(1)
    return [one, one_call, two - one, (many - one) // (MANY - 1), (many - few) // (MANY - FEW)]


def seeded_cases() -> Iterator[Case]:
    """Yield outputs of many forms, each with faults from a fifth to five times its tolerance."""
    rng = np.random.default_rng(0)
    for seed in range(OUTPUTS):
        rank = rng.integers(1, 5)
        shape = [int(2 ** rng.uniform(0, 14 / rank)) + 1 for _ in range(rank)]
        dtype, checks = list(TOLERANCES)[seed % len(TOLERANCES)], CHECKS[rng.integers(len(CHECKS))]
        then = noise(*shape, seed=seed).double() * 10 ** rng.uniform(-1, 1)
        then = [then, then.relu(), then * noise(shape[-1], seed=seed).exp(), then + 5][seed % 4]
        allowed, later = 1e-2 if checks else TOLERANCES[dtype], []
        for number in range(LATER):
            error = noise(*shape, seed=OUTPUTS + number).double()
            part = torch.arange(then.numel()).reshape(shape) < then.numel() // 20 + 1
            error = [error, then, error * then, error * part, part.double()][number % 5]
            scale = allowed * 5 ** rng.uniform(-1, 1) * then.norm() / (error.norm() + 1e-30)
            later.append((then + error * scale).to(dtype))
        yield Case(then.to(dtype), later, [], CheckOptions(checks=checks))


def agreement(folder: Path) -> None:
    cases = {f"case{number}": case for number, case in enumerate(seeded_cases())}
    host = np.array([c.host(x).metrics["score"] for c in cases.values() for x, _ in c.later])
    bundler.save(shelved(cases)[0], folder / "shelf.ptl")
    lite = _load_for_lite_interpreter(folder / "shelf.ptl")
    constants = {name: case.then for name, case in cases.items()}
    bare = program({"forward": (Identity(), (torch.zeros(1),))}, constant_methods=constants)
    samples = {name: [bundler.Sample(())] for name in cases}
    buffer = with_self_test(bare, samples, [case.expectation for case in cases.values()]).buffer
    loaded = binding()._load_program_from_buffer(buffer)
    runtimes = {
        "lite": list(lite.run_method("run_bundled_self_test").values()),
        "ExecuTorch": [
            method.call([now])[0].item()
            for name, case in cases.items()
            for method in [loaded.load_method(CHECK.format(name))]
            for now, _ in case.later
        ],
    }
    print(f"{host.size:,} later outputs, of which verify fails {(host > 1).sum():,}")
    for name, scores in runtimes.items():
        passes = np.array(scores) <= 1
        lenient, strict = host[passes & (host > 1)], host[~passes & (host <= 1)]
        print(
            f"{name}: passes {lenient.size} that verify fails, up to a score of "
            f"{lenient.max(initial=1):.2f}; fails {strict.size} that it passes, down to "
            f"{strict.min(initial=1):.2f}"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        agreement(Path(scratch))
        costs(Path(scratch))
    further_samples()
