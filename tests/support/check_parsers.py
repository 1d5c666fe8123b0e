"""The parsers of expected outputs, scenarios and apps, for the table in `parsers`."""

import contextlib
import functools
import io
import zipfile
from dataclasses import replace

import msgspec
import numpy as np

import bundler
from bundler.size import apps, operators
from bundler.targets.index import bundled_index
from bundler.targets.torchscript.judge import Encoded
from mobile_runtime.checks.judge import judge_leaves
from mobile_runtime.checks.recording import record_leaves
from mobile_runtime.formats import parsing
from mobile_runtime.formats.table import open_model
from mobile_runtime.host.scenarios import calls_of
from mobile_runtime.manifest import CheckOptions, Payload, read_bundle, write_bundle
from mobile_runtime.manifest.scenarios import read_step
from mobile_runtime.selftest import HostOnlyError, program_for
from mobile_runtime.wire.leaves import Leaf
from tests.support.paths import FIXTURES
from tests.support.scratch import written

_MOST_CALLS = 200  # more are legal, and only slow


@functools.cache
def _recorded():
    """Return outputs, each with what was stored of it and with which of that is to be replaced."""
    rng, rows = np.random.default_rng(0), []
    floats, labels = rng.standard_normal((40, 30), np.float32), rng.integers(0, 9, (40, 90))
    corners, scores = rng.random((200, 4), np.float32) * 99, rng.random((200, 3), np.float32)
    for values, options in [
        (floats, {}),
        (floats[:3].astype(np.float16).repeat(9, 1), {}),
        (floats * np.float32(10) ** -(np.arange(30, dtype=np.float32) % 2 * 4), {}),
        (floats, {"checks": ("top1", "sqnr:25")}),
        (np.hstack([np.sort(corners), scores]), {"checks": ("boxes:0.5",)}),
        (labels, {}),
        (labels, {"atol": 1}),
        (labels, {"checks": ("mask:0.9",)}),
    ]:
        leaf = Leaf((), values.dtype.name, values)
        expectation, _ = record_leaves([leaf], CheckOptions(**options))
        rows += [(leaf, expectation, part) for part in ("output", "check")]
    return rows


def expected_output(data):
    """The first byte says what the rest is stored for."""
    leaf, expectation, part = _recorded()[data[0] % len(_recorded()) if data else 0]
    (output,) = expectation.outputs
    checks = replace(output.checks[0], data=data[1:]), *output.checks[1:]
    output = replace(output, data=data[1:]) if part == "output" else replace(output, checks=checks)
    with contextlib.suppress(HostOnlyError):
        Encoded(program_for([output]), [(0, output.shape)], Payload())
    if not judge_leaves(replace(expectation, outputs=(output,)), [leaf]).passes:
        raise bundler.Error("It is refused.")


def expected_outputs():
    outputs = [(expectation.outputs[0], part) for _, expectation, part in _recorded()]
    stored = [x.data if part == "output" else x.checks[0].data for x, part in outputs]
    return [bytes([index]) + data for index, data in enumerate(stored)]


@functools.cache
def _steps():
    rows = []
    for name in ("lite.ptl", "generation.pte"):
        with open_model(FIXTURES.with_name("2") / name) as model:
            manifest = model.bundle.manifest
        rows += [(model.path, manifest, key) for key, x in manifest.samples().items() if x.step]
    return rows


def step(data):
    """The first byte says which step of a scenario the rest is."""
    path, manifest, key = _steps()[data[0] % len(_steps()) if data else 0]
    with parsing("it"):
        changed = replace(manifest.sample(key), step=read_step(data[1:].decode()))
    manifest = read_bundle(write_bundle(manifest.with_samples({key: changed}), Payload()), "it")
    if changed.step.calls <= _MOST_CALLS:
        with open_model(path) as model:
            bundled_index(model, manifest, None, lambda key: "", {})
            for first in manifest.runnable():
                calls_of(model, manifest, first, timing=False)


def steps():
    stored = [manifest.sample(key).step for _, manifest, key in _steps()]
    return [bytes([index]) + msgspec.json.encode(own) for index, own in enumerate(stored)]


def app(data):
    path = written(data, "app.apk")
    with contextlib.suppress(bundler.Error):
        return operators.read_allowed(path)
    return apps.kernels_in(path)


def app_files():
    library = b"\x7fELF executorch_prim::add\0aten::add.out\0XnnpackBackend\0"
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("lib/arm64-v8a/libexecutorch.so", library)
    lists = [
        b"- aten::add.Tensor\n",
        b"operators:\n  aten::add:\n    include_all_overloads: true\n",
    ]
    return [library, file.getvalue(), *lists]
