"""Nothing that a sample brought into a model is left after `strip`."""

import copy
import io
import json
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.jit.mobile import _load_for_lite_interpreter
from torch.utils.bundled_inputs import augment_model_with_bundled_inputs

import bundler
import inflaters
import mobile_runtime
from mobile_runtime.formats import bundle_of
from tests.support.adding import refused
from tests.support.commands import run
from tests.support.models import script
from tests.support.programs import program

pytestmark = pytest.mark.usefixtures("inside")
WORD = "qzmarker"
PIXELS = np.random.default_rng(7).integers(0, 256, 300, dtype=np.uint8)
PROMPT = [1137, 1402, 1771, 1209]
X = torch.from_numpy(PIXELS)
MARKERS = {
    "text": WORD.encode(),
    "tensor": PIXELS[100:124].tobytes(),
    "prompt": json.dumps(PROMPT, separators=(",", ":")).encode(),
}


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(300, 4)

    def forward(self, x, text: str = ""):
        return self.head(x.float()) + len(text)


class Wrapper(nn.Module):
    def __init__(self, *inner):
        super().__init__()
        self.inner = nn.ModuleList(inner)
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return torch.stack([module(x) for module in self.inner]).sum(0) * self.scale


def markers_in(path):
    """Look in the file's bytes, in each record of a zip, and in each deflated manifest."""
    parts = [Path(path).read_bytes()]
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            parts += map(archive.read, archive.namelist())
    for part in list(parts):
        end = 0
        while (end := part.find(b"MBND", end + 1)) > 0:
            length = int.from_bytes(part[end - 8 : end - 4], "little")
            parts.append(zlib.decompress(part[end - 8 - length : end - 8], -15))
    return {name for name, marker in MARKERS.items() if any(marker in part for part in parts)}


def private(**options):
    custom = inflaters.custom(3, f"def f(value: int) -> str:\n  return '{WORD} code' + str(value)")
    samples = [
        bundler.Sample((X, f"{WORD} text"), name=f"{WORD} name", note=f"{WORD} note"),
        bundler.Sample((X, custom), name="custom"),
    ]
    return bundler.bundle(script(Reader()), samples, self_test=True, **options)


def saved_as(model, kind):
    path = "in.pt" if kind == "torchscript" else "in.ptl"
    if kind == "torchscript":
        model.save(path)
    else:
        model._save_for_lite_interpreter(path, _use_flatbuffer=kind == "flatbuffer")
    return path


def answer(path):
    load = torch.jit.load if path.endswith(".pt") else _load_for_lite_interpreter
    return load(path)(X)


@pytest.fixture(scope="module")
def inner(tmp_path_factory):
    bundler.save(private(), path := tmp_path_factory.mktemp("private") / "inner.pt")
    return path


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize(
    ("kind", "output"),
    [("torchscript", "o.pt"), ("torchscript", "o.ptl"), ("lite", "o.ptl"), ("flatbuffer", "o.ptl")],
)
def test_strip_leaves_no_marker_at_any_depth(inner, kind, output, depth):
    model = torch.jit.load(inner)
    for _ in range(depth):
        model = script(Wrapper(model, torch.jit.load(inner)))
    path = saved_as(model, kind)
    assert markers_in(path) == {"text", "tensor"}
    run("strip", path, "-o", output)
    assert markers_in(output) == set()
    assert torch.equal(answer(output), model(X))
    assert json.loads(run("inspect", output, "--json").stdout)["nested"] == []


@pytest.mark.parametrize("wrapped", [False, True])
def test_debug_records_that_quote_the_samples_go_too(inner, wrapped):
    model = script(Wrapper(torch.jit.load(inner))) if wrapped else torch.jit.load(inner)
    bundler.strip(model).save("python.pt")
    assert markers_in("python.pt") == set()
    flags = "--replace", "--keep-debug", "--expect", "none"
    run("add", saved_as(model, "lite"), "-i", "ones:300", *flags, "-o", "kept.ptl")
    run("strip", "kept.ptl", "-o", "command.ptl")
    assert markers_in("command.ptl") == set()


def test_instances_of_one_class_and_upstreams_bundles_lose_their_samples():
    first = script(Reader())
    augment_model_with_bundled_inputs(first, [(X, WORD)], skip_size_check=True)
    first = torch.jit.load(io.BytesIO(first.save_to_buffer()))
    model = script(Wrapper(first, copy.deepcopy(first)))
    assert markers_in(saved_as(model, "torchscript")) == {"text", "tensor"}
    run("strip", "in.pt", "-o", "out.pt")
    assert markers_in("out.pt") == set()
    assert torch.equal(answer("out.pt"), model(X))


def test_inspect_shows_the_samples_of_a_submodule(inner):
    path = saved_as(script(Wrapper(script(Wrapper(torch.jit.load(inner))))), "lite")
    (nested,) = json.loads(run("inspect", path, "--json").stdout)["nested"]
    assert nested["path"] == "inner.0.inner.0"
    assert nested["methods"][0]["samples"][0]["note"] == f"{WORD} note"
    assert "The submodule inner.0.inner.0 has samples" in run("inspect", path).stdout


def test_a_model_that_calls_a_submodules_samples_is_refused(inner):
    class Caller(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.jit.load(inner)

        def forward(self):
            return self.inner.get_num_bundled_inputs()

    path = saved_as(script(Caller()), "torchscript")
    assert "uses get_num_bundled_inputs" in refused("strip", path, "-o", "out.pt")
    assert not Path("out.pt").exists()


def test_one_sample_leaves_with_its_data_and_its_code(inner):
    run("add", inner, "-i", "ones:300", "--name", "public", "--expect", "none", "-o", "all.ptl")
    run("strip", "all.ptl", "--sample", f"{WORD} name", "-o", "out.ptl")
    run("strip", "out.ptl", "--sample", "custom", "-o", "out.ptl")
    assert markers_in("out.ptl") == set()
    assert list(bundle_of("out.ptl").manifest.by_label()) == [("forward", "public")]


class Speaker(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(2000, 2), nn.Linear(2, 2000)

    def forward(self, input_ids):
        return self.head(self.embed(input_ids))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".pt", ".ptl", ".pte"])
def test_prompts_and_paths_leave_no_marker(suffix):
    ids, path = torch.zeros(1, 8, dtype=torch.long), f"model{suffix}"
    if suffix == ".pte":
        shapes = {"dynamic_shapes": ({1: torch.export.Dim("length", max=512)},)}
        bare = program({"forward": (Speaker(), (ids,), shapes)})
    else:
        bare = script(Speaker())
    generation = bundler.Generation(PROMPT, 2, name=f"{WORD} prompt")
    bundler.save(bundler.bundle(bare, scenarios=[generation], self_test=suffix == ".pte"), path)
    Path(WORD).mkdir()
    np.save(f"{WORD}/{WORD}.npy", PIXELS[None])
    Path("s.toml").write_text(
        f'[[sample]]\nnote = "{WORD}"\ninputs = [{{ file = "{WORD}/*.npy", dtype = "int64" }}]\n'
    )
    run("add", path, "--spec", "s.toml", "-o", path)
    assert markers_in(path) == set(MARKERS)
    run("strip", path, "-o", f"out{suffix}")
    assert markers_in(f"out{suffix}") == set()
    assert mobile_runtime.verify(f"out{suffix}", samples=path).ok
