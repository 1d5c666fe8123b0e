"""`add`, `extract` and `strip`. Most run in this process, which spares importing torch again."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
import torch.utils.bundled_inputs as upstream
from PIL import Image
from skimage import data

import bundler
import inflaters
import mobile_runtime
from bundler.cli import main
from tests.support.adding import NOISE, refused
from tests.support.commands import python, run
from tests.support.models import Identity, Net, defined, script
from tests.support.saving import manifest_of, saved
from tests.support.values import facts

pytestmark = pytest.mark.usefixtures("beside_a_net")


def labels(path):
    return [(s.method, s.name or s.index) for s in mobile_runtime.load(path).samples]


def test_a_photo_from_adding_to_stripping():
    Image.fromarray(data.chelsea()[:200, :240]).save("my cat.png")
    output = run("add", "net.pt", "-i", "my cat.png", "--name", "../cat", "-o", "net.ptl").stdout
    assert "576.0 kB" in output
    assert "scaled integers, …  " in output
    assert "deltas" in run("inspect", "net.ptl").stdout
    assert mobile_runtime.verify("net.ptl").complete

    program = "import sys; sys.modules['torch'] = None; import bundler.cli; bundler.cli.main()"
    assert python("-c", program, "extract", "net.ptl", "-o", "out").returncode == 0
    expected = data.chelsea()[:200, :240].transpose(2, 0, 1)[None] / np.float32(255)
    assert np.array_equal(np.load("out/forward/cat/image.npy"), expected)
    preview = np.array(Image.open("out/forward/cat/image.png"))
    assert np.corrcoef(preview[..., 0].ravel(), expected[0, 0].ravel())[0, 1] > 0.999

    run("strip", "net.ptl", "-o", "net.ptl")
    assert Path("net.ptl").read_bytes() == saved("net.pt")


@pytest.mark.slow
def test_adding_keeps_samples_unless_told_to_replace_them():
    first = [bundler.Sample((inflaters.custom(inflaters.randn(1, 3, 9, 9), "{} * 1"),), name="old")]
    bundler.save(bundler.bundle("net.pt", first), "net.ptl")
    before = mobile_runtime.load("net.ptl").inputs("forward", "old")
    assert "1 added, 1 kept" in run("add", "net.ptl", "-i", NOISE, "-o", "net.ptl").stdout
    loaded = mobile_runtime.load("net.ptl")
    assert (
        facts(loaded.inputs("forward", "old"))
        == facts(before)
        != facts(loaded.inputs("forward", 1))
    )
    assert [r.status for r in mobile_runtime.verify("net.ptl").results] == ["ok", "ok"]
    assert "Two samples" in refused("add", "net.ptl", "-i", NOISE, "--name", "old", "-o", "x.pt")
    flags = ("--method", "embed", "-i", f"image={NOISE}", "--expect", "none")
    run("add", "net.ptl", "--replace", *flags, "-o", "net.ptl")
    assert labels("net.ptl") == [("embed", 0)]


@pytest.mark.slow
def test_only_record_lets_a_model_give_other_answers():
    run("add", "net.pt", "-i", NOISE, "-o", "old.ptl")
    torch.jit.save(script(Net()), "other.pt")
    carry = (
        "add",
        "other.pt",
        "--from",
        "old.ptl",
        "--allow",
        "extra-file-changed",
        "-o",
        "new.ptl",
    )
    assert "--record" in run(*carry, "--expect", "full", status=1).stderr
    assert "2 added" in run(*carry, "--record", "-i", NOISE).stdout
    assert mobile_runtime.verify("new.ptl").complete


@pytest.mark.slow
def test_the_checks_of_samples_can_be_changed_in_place():
    run("add", "net.pt", "-i", NOISE, "-o", "net.ptl")
    run("add", "net.ptl", "--rtol", "0.5", "-o", "net.ptl")
    assert "fingerprint, rtol 0.5" in run("inspect", "net.ptl").stdout
    run("add", "net.ptl", "--companion", "--from", "net.ptl", "-o", "c.ptl")
    run("add", "net.ptl", "--companion", "--from", "c.ptl", "--expect", "full", "-o", "c.ptl")
    (output,) = manifest_of(torch.jit.load("c.ptl")).methods[0].samples[0].expectation.outputs
    assert (output.rtol, len(output.data)) == (0.5, 200 * 4)


def test_layers_from_quantize_dynamic_do_not_count_as_training():
    model = torch.ao.quantization.quantize_dynamic(
        torch.nn.Sequential(torch.nn.Linear(2, 2)).eval()
    )
    torch.jit.script(model).save("q.pt")
    assert run("add", "q.pt", "-i", "ones:1x2", "--expect", "none", "-o", "q.ptl").stderr == ""


def test_upstreams_samples_can_be_stripped_or_replaced_but_not_kept():
    upstream.bundle_inputs(script(Identity()), [(torch.ones(1),)]).save("old.pt")
    assert "--replace" in refused("add", "old.pt", "-i", "ones:1", "-o", "new.pt")
    assert "only torch can regenerate" in refused("extract", "old.pt", "-o", "out")
    run("strip", "old.pt", "-o", "new.pt")
    assert torch.jit.load("new.pt")._c._method_names() == ["forward"]


def test_a_spec_with_globs_notes_and_tolerances():
    folder = Path("my [data]")
    (folder / "in").mkdir(parents=True)
    for name in ("b", "a"):
        np.save(folder / "in" / f"{name}.npy", np.full((1, 3, 9, 9), ord(name)))
    (folder / "s.toml").write_text(
        'rtol = 0.01\n[[sample]]\ninputs = [{ file = "in/*.npy", dtype = "float32" }]\nnote = "n"\n'
        '[[sample]]\nmethod = "embed"\nrtol = 0.5\ninputs = { image = "ones:1x3x9x9" }\n'
    )
    report = json.loads(
        run("add", "net.pt", "--spec", str(folder / "s.toml"), "-o", "o.pt", "--json").stdout
    )
    assert [sample["note"] for sample in report["methods"][0]["samples"]] == ["n", "n"]
    assert labels("o.pt") == [("forward", "a"), ("forward", "b"), ("embed", 0)]
    assert mobile_runtime.load("o.pt").inputs("forward", "b")[0].unique().tolist() == [ord("b")]
    methods = manifest_of(torch.jit.load("o.pt")).methods
    assert [m.samples[0].expectation.outputs[0].rtol for m in methods] == [0.01, 0.5]


def test_the_starter_spec_works_as_it_is():
    defined(
        "def forward(self, x: Tensor, d: Dict[str, List[int]], t: Tuple[float, Optional[str]], "
        "k: bool=True):\n  return x\n"
    ).save("model.pt")
    text = run("add", "model.pt").stdout
    assert "k: bool = True" in text
    Path("s.toml").write_text(text)
    run("add", "model.pt", "--spec", "s.toml", "-o", "o.ptl")
    assert mobile_runtime.load("o.ptl").inputs()[1:] == ({"key": [1]}, (1.0, "text"), True)


@pytest.mark.slow
@pytest.mark.parametrize("expect", ["full", "none"])
def test_recording_again_keeps_what_was_asked_for(expect):
    run(
        "add",
        "net.pt",
        "-i",
        NOISE,
        "--expect",
        expect,
        "--rtol",
        "0",
        "--atol",
        "0.5",
        "-o",
        "m.pt",
    )
    assert "OK: 1 ok" in run("verify", "m.pt", "--record").stdout
    (output,) = manifest_of(torch.jit.load("m.pt")).methods[0].samples[0].expectation.outputs
    assert (output.rtol, output.atol, len(output.data) == 800) == (0, 0.5, expect == "full")


def test_extract_keeps_names_apart_and_describes_every_argument():
    model = defined("def forward(self, d: Dict[str, Tensor], n: float):\n  return n\n")
    quantized = torch.quantize_per_tensor(torch.ones(2), 0.5, 1, torch.quint8)
    tensors = {"a/b": torch.ones(2).bfloat16(), "q": quantized}
    samples = [bundler.Sample((tensors, 1.5), name=name) for name in ("Cat", "cat", "..")]
    bundler.save(bundler.bundle(model, samples), "m.ptl")
    run("extract", "m.ptl", "--format", "safetensors", "-o", "out")
    assert sorted(os.listdir("out/forward")) == ["Cat", "_", "cat_2"]
    first, _, number = json.loads(Path("out/samples.json").read_text())["samples"][1]["arguments"]
    loaded = safetensors.numpy.load_file(Path("out", first["file"]))
    assert {key: value.tolist() for key, value in loaded.items()} == {
        "d['a/b']": [1, 1],
        "d['q']": [3, 3],
    }
    assert (first["type"], number["value"]) == ("bfloat16", 1.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["", *main.commands])
def test_help_shows_examples_and_imports_nothing_heavy(name):
    program = (
        "import sys; sys.modules.update(torch=None, numpy=None); import bundler.cli as c; c.main()"
    )
    done = python("-c", program, *name.split(), "--help")
    assert (done.stderr, f"model-bundler {name}" in done.stdout) == ("", True)
