"""Models, and ways to look at results that do not go through the code under test."""

import io
import os
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from click.testing import CliRunner
from torch import nn
from torch.jit.mobile import _load_for_lite_interpreter

import bundler
from bundler.cli import main
from mobile_runtime.manifest.reader import read_bundle


class Identity(nn.Module):
    def forward(self, x):
        return x


class Anything(nn.Module):
    def forward(self, x: Any):
        return 0


class Pair(NamedTuple):
    tensor: torch.Tensor
    count: int


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)
        self.norm = nn.BatchNorm2d(8)
        self.head = nn.Linear(8, 200)

    @torch.jit.export
    def embed(self, image):
        return self.norm(self.conv(image)).relu().mean([2, 3])

    def forward(self, image):
        return self.head(self.embed(image))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x).clone()


def script(module):
    return torch.jit.script(module.eval())


def defined(source):
    """A module whose methods are the TorchScript `source`."""
    module = torch.jit.load(io.BytesIO(script(nn.Module()).save_to_buffer()))
    module.define(source)
    return module


def saved(model, suffix=".ptl"):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"model{suffix}")
        bundler.save(model, path)
        return path.read_bytes()


def lite(model):
    return _load_for_lite_interpreter(io.BytesIO(saved(model)))


def reloaded(model):
    return torch.jit.load(io.BytesIO(model.save_to_buffer()))


def manifest_of(model, method="forward"):
    blob = getattr(model, f"_bundled_inputs_deflated_{method}").numpy().tobytes()
    return read_bundle(blob, "the model")


def regenerate(value, **options):
    """`value` as the lite interpreter regenerates it."""
    model = bundler.bundle(script(Identity()), [(value,)], expect=None, **options)
    return lite(model).run_method("get_bundled_input_for_forward", 0)[0]


def element_bytes(tensor):
    if tensor.is_quantized:
        tensor = tensor.int_repr()
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor).reshape(-1)
    return flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""


def facts(value):
    """Everything that must survive, in a form that == compares exactly."""
    if isinstance(value, torch.Tensor):
        scheme = None
        if value.is_quantized and "per_tensor" in str(value.qscheme()):
            scheme = value.q_scale(), value.q_zero_point()
        elif value.is_quantized:
            scales, points = value.q_per_channel_scales(), value.q_per_channel_zero_points()
            scheme = value.qscheme(), scales.tolist(), points.tolist(), value.q_per_channel_axis()
        return value.dtype, tuple(value.shape), value.stride(), scheme, element_bytes(value)
    if isinstance(value, dict):
        return "dict", [(key, facts(item)) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return isinstance(value, list), [facts(item) for item in value]
    return type(value), struct.pack("d", value) if isinstance(value, float) else value


def edit_record(path, suffix, change):
    """Rewrite the one record of a zip whose name ends in `suffix`."""
    with zipfile.ZipFile(path) as old:
        records = {name: old.read(name) for name in old.namelist()}
    (name,) = (name for name in records if name.endswith(suffix))
    records[name] = change(records[name])
    with zipfile.ZipFile(path, "w") as new:
        for name, data in records.items():
            new.writestr(name, data)


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def command(*arguments, **options):
    return python("-m", "bundler", *arguments, **options)


def browse(page, action):
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={page}.user"]
    flags += ["--window-size=1000,1200", *["--no-sandbox"] * (os.geteuid() == 0)]
    words = ["chromium", *flags, action, page.as_uri()]
    return subprocess.run(words, capture_output=True, text=True, check=True, timeout=120).stdout


def run(*arguments, status=0):
    """A command in this process, which spares importing torch again. None allows any status."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result
