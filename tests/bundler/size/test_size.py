"""`size`: every byte has a part, and each piece of advice knows what it would save."""

import gzip
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.utils.bundled_inputs as upstream
import yaml
from PIL import Image
from torch import nn
from torch.ao import quantization
from torch.jit.mobile import _export_operator_list, _load_for_lite_interpreter

import bundler
import inflaters
from bundler.reports.treemap import tiles
from bundler.size import checking, measure
from tests.support.browser import browse
from tests.support.commands import python, run
from tests.support.models import Identity, Net, script
from tests.support.paths import ROOT
from tests.support.programs import program
from tests.support.saving import edit_record
from tests.support.text import NAME

OLD_FILES = sorted(
    path
    for path in (Path(torch.__file__).parent / "bin").rglob("*")
    if path.suffix in (".ptl", ".ff")
)
SAVERS = {
    "ours": bundler.save,
    "jit": lambda model, path: model.save(path),
    "lite": lambda model, path: model._save_for_lite_interpreter(str(path)),
    "flat": lambda model, path: model._save_for_lite_interpreter(str(path), _use_flatbuffer=True),
}


def weigh(model, path, saver="ours"):
    SAVERS[saver](model, path)
    size = measure(path)
    assert sum(size.parts.values()) == size.total == path.stat().st_size
    assert min(size.parts.values()) >= 0
    assert "constants/(unused)" not in size.parts
    return size


def under(size, prefix):
    return sum(count for name, count in size.parts.items() if name.startswith(prefix))


def advice(size):
    return {one.kind: one.bytes for one in size.advice}


def holding(**buffers):
    module = Identity()
    for name, tensor in buffers.items():
        module.register_buffer(name, tensor)
    return script(module)


def quantized():
    layers = nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(32, 400)
    model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
    model.qconfig = quantization.get_default_qconfig("x86")
    model, x = quantization.prepare(model), torch.randn(1, 3, 4, 4)
    model(x)
    return torch.jit.trace(quantization.convert(model).eval(), x)


@pytest.mark.parametrize("saver", SAVERS)
def test_weights_go_by_path_and_dtype(saver, ptl):
    model = Net()
    model.head.half()
    size = weigh(bundler.bundle(script(model), [(torch.ones(9),)], expect=None), ptl, saver)
    assert {name: count for name, count in size.parts.items() if name.startswith("weights")} == {
        f"weights/{name}:{str(tensor.dtype)[6:]}": tensor.nbytes
        for name, tensor in model.state_dict().items()
    }
    assert size.download == pytest.approx(len(gzip.compress(ptl.read_bytes(), 6)), abs=32)


def test_zip_parts_match_the_archive(ptl):
    script(Net())._save_for_lite_interpreter(str(ptl), _extra_files={"labels.txt": "cat\n" * 99})
    size = measure(ptl)
    with zipfile.ZipFile(ptl) as archive:
        records = {info.filename: info.compress_size for info in archive.infolist()}
    for part, suffix in [
        ("code", ".py"),
        ("debug/source", ".debug_pkl"),
        ("bytecode", "bytecode.pkl"),
        ("attributes", ("data.pkl", "constants.pkl")),
        ("extra/labels.txt", "labels.txt"),
    ]:
        assert size.parts[part] == sum(n for name, n in records.items() if name.endswith(suffix))


@pytest.mark.parametrize("saver", SAVERS)
def test_tied_weights_count_once(saver, ptl):
    weight = torch.randn(1000)
    size = weigh(holding(first=weight, second=weight[:900]), ptl, saver)
    assert (under(size, "weights"), size.parts["weights/first:float32"]) == (4000, 4000)
    assert not {"duplicates", "views"} & set(advice(size))


@pytest.mark.parametrize("saver", SAVERS)
def test_packed_weights_belong_to_their_module(saver, ptl):
    size = weigh(quantized(), ptl, saver)
    assert under(size, "weights/3.") == 400 * (32 + 8 + 8 + 4)  # with scales, zero points and bias


def test_a_frozen_quantized_model_holds_its_weights_twice(ptl):
    size = weigh(torch.jit.freeze(quantized()), ptl, "lite")
    assert size.parts["constants/[400,32]:qint8"] == 2 * 400 * (32 + 8 + 8)
    assert advice(size)["duplicates"] >= 400 * (32 + 8 + 8)


@pytest.mark.parametrize("saver", ["ours", "lite"])
def test_samples_go_by_method_sample_and_argument(saver, ptl):
    own, common = (torch.randint(256, (count,), dtype=torch.uint8) for count in (3000, 2000))
    samples = {
        "forward": [bundler.Sample((own,), name="cat"), (common,), (inflaters.randn(999),)],
        "embed": [(common,)],
    }
    parts = weigh(bundler.bundle(script(Net()), samples, expect=None), ptl, saver).parts
    assert (parts["samples/forward/cat/image"], parts["samples/(shared)"]) == (3000, 2000)
    assert parts["samples/forward/2/image"] == parts["samples/embed/0/image"] == 0


@pytest.mark.parametrize("path", OLD_FILES, ids=lambda path: path.name)
def test_old_files(path):
    size = measure(path)
    assert sum(size.parts.values()) == path.stat().st_size
    assert size.parts["bytecode"] > 0
    assert "constants/(unused)" not in size.parts
    assert any(name.startswith(("aten::div", "aten::add", "aten::mul")) for name in size.operators)


@pytest.mark.skipif("+cpu" not in torch.__version__, reason="the CUDA wheels do not ship them")
def test_there_are_old_files():
    assert {path.suffix for path in OLD_FILES} == {".ptl", ".ff"}


@pytest.mark.network
def test_silero(tmp_path):
    fetch = ["-m", "pip", "download", "--no-deps", "-d", tmp_path, "silero-vad"]
    subprocess.run([sys.executable, *fetch], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        path = Path(wheel.extract("silero_vad/data/silero_vad.jit", tmp_path))
    size, weights = measure(path), torch.jit.load(path).state_dict().values()
    assert sum(size.parts.values()) == path.stat().st_size
    assert under(size, "weights") == pytest.approx(sum(w.nbytes for w in weights), rel=0.01)


def test_advice_on_debug_records(ptl):
    model = script(Net())
    size = weigh(model, ptl, "jit")
    assert any(str(ROOT / "tests/support/models.py") in one.message for one in size.advice)
    with zipfile.ZipFile(ptl) as archive:
        names = [name for name in archive.namelist() if name.endswith(".debug_pkl")]
        stored = sum(archive.getinfo(name).compress_size for name in names)
    assert stored + 100 * len(names) < advice(size)["debug records"] < stored + 400 * len(names)
    assert weigh(model, ptl).advice == []


@pytest.mark.parametrize("saver", ["ours", "flat"])
def test_advice_on_tensors(saver, ptl):
    twin = torch.randn(50_000)
    nearly = torch.cat([twin[:-1], torch.zeros(1)])
    buffers = {"a": twin, "b": twin.clone(), "c": nearly, "view": torch.randn(1000)[:10]}
    size = weigh(holding(**buffers, wide=torch.randn(100).double()), ptl, saver)
    assert advice(size) == {"duplicates": 200_000, "views": 3960, "float64": 400}


def test_advice_on_upstreams_samples(ptl):
    model = bundler.strip(script(Identity()))
    upstream.augment_model_with_bundled_inputs(
        model, [(upstream.bundle_large_tensor(torch.randn(500)),)]
    )
    size = weigh(model, ptl)
    assert advice(size) == {"raw samples": 2000}
    assert size.parts["samples/forward/0/0"] == 2000


@pytest.mark.parametrize("saver", ["ours", "flat"])
def test_operators_are_those_that_torch_reports(saver, ptl):
    model = script(Net())
    bundled = bundler.bundle(model, [(inflaters.randn(1, 3, 8, 8),)])
    size = weigh(bundled, ptl, saver)
    assert size.operators == sorted(torch.jit.export_opnames(model))
    listed = run("size", ptl, "--format", "operators").stdout
    assert sorted(yaml.safe_load(listed)) == sorted(
        _export_operator_list(_load_for_lite_interpreter(ptl))
    )
    assert yaml.safe_load(listed.partition("#")[0]) == size.operators


def test_operators_of_full_torchscript_come_from_its_source(ptl):
    size = weigh(bundler.bundle(script(Net()), [(inflaters.randn(1, 3, 8, 8),)]), ptl, "jit")
    assert {"aten::conv2d", "aten::batch_norm", "aten::linear"} <= set(size.operators)
    assert "aten::view_copy" in size.sample_operators


@pytest.mark.slow
def test_it_imports_no_torch_and_reads_what_cannot_load(ptl):
    bundler.save(bundler.bundle(script(Net()), [(torch.ones(1, 3, 8, 8),)]), ptl)
    edit_record(ptl, "bytecode.pkl", lambda data: data.replace(b"aten::relu", b"acme::relu"))
    done = python("-X", "importtime", "-m", "bundler", "size", ptl, "--json")
    report = json.loads(done.stdout)
    assert sum(report["parts"].values()) == report["total"] == ptl.stat().st_size
    assert "acme::relu" in report["models"][0]["operators"]
    assert not {"torch", "numpy"} & set(done.stderr.split())


def test_the_treemap_has_areas_in_proportion(ptl):
    size = weigh(script(Net()), ptl)
    areas = {t.name: t.box["dx"] * t.box["dy"] for t in tiles(checking.judge(size, [])) if t.leaf}
    assert sum(areas.values()) == pytest.approx(960 * 540)
    assert areas["weights/head.weight:float32"] / (960 * 540) == pytest.approx(6400 / size.total)


@pytest.mark.tools
def test_the_page_in_a_browser(ptl):
    sample = bundler.Sample((torch.randn(1, 3, 16, 16),), name=NAME)
    bundler.save(bundler.bundle(script(Net()), [sample]), ptl)
    page = ptl.with_suffix(".html")
    run("size", ptl, "-o", page)
    document = browse(page, "--dump-dom")
    assert "&lt;/script&gt;" in document
    assert "<script" not in document
    browse(page, f"--screenshot={page}.png")
    pixels = np.array(Image.open(f"{page}.png").convert("RGB"), int)
    assert (np.ptp(pixels, axis=2) > 50).sum() > 400_000  # the tiles are drawn


def test_each_call_of_a_scenario_counts(ptl):
    tensors = [torch.randint(256, (count,), dtype=torch.uint8) for count in (1000, 500)]
    twice = bundler.Scenario([bundler.Call("forward", (x,)) for x in tensors], name="twice")
    size = weigh(bundler.bundle(script(Identity()), scenarios=[twice], expect=None), ptl)
    assert under(size, "samples/forward/twice/") == 1500


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(50, 8), nn.Linear(8, 50, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        return self.head(self.embedding(ids))


@pytest.mark.slow
def test_advice_on_a_constant_that_a_delegate_repeats(tmp_path):
    methods = {"forward": (Tied(), (torch.zeros(1, 2, dtype=torch.int64),))}
    size = weigh(program(methods, xnnpack=True), tmp_path / "m.pte")
    assert advice(size) == {"duplicates": 4 * 50 * 8}
