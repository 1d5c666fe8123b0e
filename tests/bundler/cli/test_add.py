"""`add`, `extract` and `strip`. Most run in this process, which spares importing torch again."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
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
from tests.bundler.targets.test_arguments import AwkwardForLite
from tests.support.commands import command, python, run
from tests.support.models import Identity, Net, defined, script
from tests.support.saving import edit_record, manifest_of, saved
from tests.support.values import facts

NOISE = "randn:1x3x9x9"
ENDLESS = "def forward(self, n: int):\n  while n > 0:\n    n = n | 1\n  return n\n"


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.jit.save(script(Net()), "net.pt", {"labels.txt": "cat"})


def refused(*arguments):
    message = run(*arguments, status=2).stderr
    assert 1 <= message.count("\n") <= 3, message
    return message


def labels(path):
    return [(s.method, s.name or s.index) for s in mobile_runtime.load(path).samples]


def test_a_photo_from_adding_to_stripping():
    Image.fromarray(data.chelsea()[:200, :240]).save("my cat.png")
    output = run("add", "net.pt", "-i", "my cat.png", "--name", "../cat", "-o", "net.ptl").stdout
    assert "576.0 kB" in output
    assert "deltas" in output
    assert mobile_runtime.verify("net.ptl").complete

    program = "import sys; sys.modules['torch'] = None; import bundler.cli; bundler.cli.main()"
    assert python("-c", program, "extract", "net.ptl", "-o", "out").returncode == 0
    expected = data.chelsea()[:200, :240].transpose(2, 0, 1)[None] / np.float32(255)
    assert np.array_equal(np.load("out/forward/cat/image.npy"), expected)
    preview = np.array(Image.open("out/forward/cat/image.png"))
    assert np.corrcoef(preview[..., 0].ravel(), expected[0, 0].ravel())[0, 1] > 0.999

    run("strip", "net.ptl", "-o", "net.ptl")
    assert Path("net.ptl").read_bytes() == saved("net.pt")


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


def test_only_record_lets_a_model_give_other_answers():
    run("add", "net.pt", "-i", NOISE, "-o", "old.ptl")
    torch.jit.save(script(Net()), "other.pt")
    carry = ("add", "other.pt", "--from", "old.ptl", "-o", "new.ptl")
    assert "--record" in run(*carry, "--expect", "full", status=1).stderr
    assert "2 added" in run(*carry, "--record", "-i", NOISE).stdout
    assert mobile_runtime.verify("new.ptl").complete


def test_the_checks_of_samples_can_be_changed_in_place():
    run("add", "net.pt", "-i", NOISE, "-o", "net.ptl")
    run("add", "net.ptl", "--rtol", "0.5", "-o", "net.ptl")
    assert "fingerprint, rtol 0.5" in run("inspect", "net.ptl").stdout
    run("add", "net.ptl", "--companion", "--from", "net.ptl", "-o", "c.ptl")
    run("add", "net.ptl", "--companion", "--from", "c.ptl", "--expect", "full", "-o", "c.ptl")
    (output,) = manifest_of(torch.jit.load("c.ptl")).methods[0].samples[0].expectation.outputs
    assert (output.rtol, len(output.data)) == (0.5, 200 * 4)


@pytest.mark.parametrize(
    ("words", "victim"),
    [
        (f"add net.pt -i {NOISE} --companion --replace -o m.ptl", "m.ptl"),
        ("add net.pt --companion --from m.ptl -o m.ptl", "m.ptl"),
        ("add net.pt -i x.pt -o x.pt", "x.pt"),
        ("add net.pt -i x.pt -o link.pt", "x.pt"),
        ("extract m.ptl -o .", "samples.json"),
        ("size m.ptl -o sizes.json", "sizes.json"),
    ],
)
def test_a_file_of_another_kind_is_not_overwritten(words, victim):
    run("add", "net.pt", "-i", NOISE, "--expect", "none", "-o", "m.ptl")
    run("size", "m.ptl", "--save-baseline", "sizes.json")
    torch.save(torch.ones(1, 3, 9, 9), "x.pt")
    Path("link.pt").symlink_to("x.pt")
    Path("samples.json").write_text('{"my": "dataset"}')
    before = Path(victim).read_bytes()
    assert "Name another" in run(*words.split(), status=2).stderr
    assert Path(victim).read_bytes() == before
    for _ in range(2):  # its own files it does replace
        run("extract", "m.ptl", "-o", "out")


def test_a_tensor_file_with_a_flipped_bit_is_refused():
    torch.save(torch.ones(1, 3, 9, 9), "x.pt")
    one, other = np.float32([1, 1]).tobytes(), np.float32([1, 4]).tobytes()
    Path("x.pt").write_bytes(Path("x.pt").read_bytes().replace(one, other, 1))
    assert "damaged" in refused("add", "net.pt", "-i", "x.pt", "-o", "o.pt")


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("add net.pt -i 1x3x9x9 -o o.pt", "randn:1x3x9x9"),
        ("add net.pt -i randint:1x3 -o o.pt", ",high=10"),
        ("add net.pt --rtol 1 -o o.pt", "Pass --input"),
        ("verify m.ptl --sample c.ptl", "--samples, with an s"),
        ("verify m.ptl --samples cat", "--sample one sample"),
        ("bench m.ptl --runs 5 --seconds 1", "Drop one"),
        ("bench m.ptl --format csv -o -", "Leave out -o"),
        ("bench sizes.json", "of the kind 'size baseline'"),
    ],
)
def test_a_slip_is_told_what_was_meant(words, remedy):
    flags = ("-i", NOISE, "--expect", "none")
    run("add", "net.pt", *flags, "-o", "m.ptl")
    run("add", "net.pt", *flags, "--companion", "-o", "c.ptl")
    run("size", "m.ptl", "--save-baseline", "sizes.json")
    assert remedy in run(*words.split(), status=2).stderr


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


@pytest.mark.parametrize("flatbuffer", [False, True])
def test_a_companion_checks_the_file_that_ships(flatbuffer):
    model = script(Net())
    model._save_for_lite_interpreter("ship.ptl", _use_flatbuffer=flatbuffer)
    shipped = Path("ship.ptl").read_bytes()
    run("add", "ship.ptl", "-i", NOISE, "--companion", "-o", "c.ptl")
    more = ("--method", "embed", "-i", NOISE, "--from", "c.ptl")
    run("add", "ship.ptl", *more, "--companion", "-o", "c.ptl")
    assert Path("ship.ptl").read_bytes() == shipped
    assert os.path.getsize("c.ptl") < 6000
    assert "OK: 2 ok" in run("verify", "ship.ptl", "--samples", "c.ptl").stdout
    assert "embed" in run("bench", "ship.ptl", "--samples", "c.ptl", "--runs", "1").stdout
    assert "2 wrong output" in run("verify", "net.pt", "--samples", "c.ptl", status=1).stdout
    assert "take --samples c.ptl" in refused("verify", "c.ptl")
    assert (
        "would be lost"
        in run("add", "ship.ptl", "-i", NOISE, "--companion", "-o", "ship.ptl", status=2).stderr
    )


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


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (f"add net.pt -i {NOISE} --companion -o c.ptl", "c.ptl exists"),
        (f"add m.bin -i {NOISE} --from c.ptl -o o.pt", "samples of its own"),
        (f"add c.ptl -i {NOISE} --replace -o o.pt", "is a companion"),
        ("strip c.ptl -o o.pt", "is a companion"),
        ("verify net.pt --samples m.bin --record", "would lose its own outputs"),
        ("verify m.bin --format json -o m.bin", "would overwrite"),
        ("verify m.bin --sample 0 --sample 1", "given twice"),
        ("add net.pt -i image=ones:1 -i image=ones:2 -o o.pt", "two inputs for image"),
        (f"add m.bin -i {NOISE} --name 0 -o o.pt", "Two samples"),
    ],
)
def test_what_would_lose_something_silently_is_refused(arguments, words):
    bundler.bundle("net.pt", [(inflaters.randn(1, 3, 9, 9),)]).save("m.bin")
    run("add", "m.bin", "--companion", "--from", "m.bin", "-o", "c.ptl")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert words in run(*arguments.split(), status=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_companion_has_the_models_namedtuples():
    script(AwkwardForLite()).save("model.pt")
    run("add", "model.pt", "-i", '{"count": 2, "tensor": "ones:1"}', "--companion", "-o", "c.ptl")
    assert mobile_runtime.load("c.ptl").inputs()[0].count == 2
    assert mobile_runtime.verify("model.pt", samples="c.ptl").complete


@pytest.mark.parametrize(
    ("space", "operator", "words"),
    [("prepacked", "linear_clamp_run", "needs XNNPACK"), ("acme", "blur", "needs acme::blur")],
)
def test_a_model_that_cannot_load_here_is_named_and_gets_a_companion(space, operator, words):
    bundler.save(defined("def forward(self, x):\n  return x.relu()\n"), "m.ptl")
    name = f"{space}::{operator}".encode()
    edit_record(
        "m.ptl", ".py", lambda code: code.replace(b"torch.relu", f"ops.{space}.{operator}".encode())
    )
    edit_record(
        "m.ptl",
        "bytecode.pkl",
        lambda code: code.replace(b"\x0a\0\0\0aten::relu", len(name).to_bytes(4, "little") + name),
    )
    message = refused("add", "m.ptl", "-i", "ones:1", "-o", "o.ptl")
    assert words in message
    assert "--companion" in message
    assert (
        "no expected outputs"
        in run("add", "m.ptl", "-i", "ones:1", "--companion", "-o", "c.ptl").stderr
    )
    assert words in refused("verify", "m.ptl", "--samples", "c.ptl")
    before = Path("c.ptl").read_bytes()
    again = ("add", "m.ptl", "--companion", "--from", "c.ptl", "--record", "-o", "c.ptl")
    assert "nothing was recorded" in refused(*again)
    assert Path("c.ptl").read_bytes() == before


CUSTOM_OPERATOR = """
#include <ATen/core/Tensor.h>
#include <torch/library.h>
TORCH_LIBRARY(acme, m) { m.def("twice", [](const at::Tensor& x) { return x.mul(2); }); }
"""


@pytest.mark.full
def test_custom_operators():
    root = Path(torch.__file__).parent
    flags = [f"-I{root}/include", f"-L{root}/lib", "-ltorch_cpu", "-lc10", "-o", "acme.so"]
    compiler = ["g++", "-std=c++20", "-shared", "-fPIC", "-x", "c++", "-", *flags]
    subprocess.run(compiler, input=CUSTOM_OPERATOR, text=True, check=True)
    program = (
        "import torch; torch.ops.load_library('acme.so'); m = torch.jit.script(torch.nn.Module())\n"
        "m.define('def forward(self, x):\\n  return torch.ops.acme.twice(x)\\n'); m.save('m.pt')"
    )
    assert python("-c", program).returncode == 0
    library = ("--load-library", "acme.so")
    assert command("add", "m.pt", "-i", "ones:2", "-o", "m.ptl", *library).returncode == 0
    assert "OK: 1 ok" in command("verify", "m.ptl", *library).stdout
    assert "needs acme::twice" in command("verify", "m.ptl").stderr
    assert command("strip", "m.ptl", "-o", "s.ptl", *library).returncode == 0
    Path("nets.py").write_text("import torch\ndef build():\n  return torch.jit.load('m.pt')\n")
    exported = command("export", "nets:build", "-i", "Nx2", "-o", "e.ptl", *library)
    assert "Verified 2 samples" in exported.stdout, exported.stderr


def flip_a_weight(path):
    content = bytearray(Path("net.pt").read_bytes())
    content[content.index(torch.jit.load("net.pt").head.bias.detach().numpy().tobytes())] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda p: torch.save(Net().state_dict(), p), "state dict"),
        (lambda p: p.write_bytes(b"\x08\x09\x12\x07pytorch"), "ONNX"),
        (lambda p: p.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda p: p.write_bytes(Path("net.pt").read_bytes()), "renamed to .ptl"),
        (lambda p: p.write_bytes(saved("net.pt")[:5000]), "cut short"),
    ],
)
def test_what_is_no_model_is_named_by_every_command(make, words):
    make(Path("m.ptl"))
    for arguments in (
        ["add", "-i", NOISE, "-o", "o.ptl"],
        ["strip", "-o", "o.ptl"],
        ["verify"],
        ["bench"],
    ):
        assert words in refused(*arguments, "m.ptl")


@pytest.mark.parametrize(
    ("source", "flags", "words"),
    [
        (ENDLESS, ["-i", "1", "--timeout", "1"], "did not return from forward[0]"),
        (
            "def forward(self, n: int):\n  return (-9223372036854775807 - n) % -n\n",
            ["-i", "1"],
            "crashed",
        ),
        (
            "def forward(self, x):\n  return x[9]\n",
            ["-i", "ones:2"],
            "(x: float32[2]) makes the model fail",
        ),
        (ENDLESS, ["-i", "1.5"], "forward[0].n is float, but the method takes int"),
        (ENDLESS, ["-i", "1", "-i", "2"], "has 2 arguments"),
        (ENDLESS, ["-i", "1", "--method", "forwrd"], "Did you mean 'forward'"),
    ],
)
def test_a_failed_add_leaves_its_input_whole(source, flags, words):
    defined(source).save("m.pt")
    before = Path("m.pt").read_bytes()
    assert words in refused("add", "m.pt", *flags, "-o", "m.pt")
    assert (Path("m.pt").read_bytes(), sorted(os.listdir())) == (before, ["m.pt", "net.pt"])


def test_damaged_weights_are_not_passed_on():
    flip_a_weight(Path("m.pt"))
    assert "fails its checksum" in refused("strip", "m.pt", "-o", "o.pt")


def test_a_disk_that_fills_up_leaves_the_old_file():
    before = Path("net.pt").read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    # Without -B, Python would leave its own caches cut short.
    done = python("-B", "-m", "bundler", "strip", "net.pt", "-o", "net.pt", preexec_fn=limit)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Cannot write net.pt" in done.stderr
    assert (Path("net.pt").read_bytes(), os.listdir()) == (before, ["net.pt"])


def heed_ctrl_c():
    """Tests that were started in the background inherit a SIGINT that is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_ctrl_c_leaves_the_old_file_and_no_worker(tmp_path):
    defined(ENDLESS).save("m.pt")
    before, scratch = Path("m.pt").read_bytes(), tmp_path / "scratch"
    scratch.mkdir()
    arguments = [sys.executable, "-m", "bundler", "add", "m.pt", "-i", "1", "-o", "m.pt"]
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, env=environment, preexec_fn=heed_ctrl_c
    ) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        while not list(scratch.glob("*/draft.pt")) or not children.read_text():
            assert process.poll() is None
            time.sleep(0.1)
        (worker,) = children.read_text().split()
        # In the instant of its start, a worker is left to end itself when its stdin closes.
        while len(os.listdir(f"/proc/{worker}/task")) < 2:
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read().count("\n")) == (2, 1)
    assert Path("m.pt").read_bytes() == before
    assert not Path("/proc", worker).exists()
    assert not list(scratch.glob("model-bundler-*"))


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


@pytest.mark.parametrize("name", ["", *main.commands])
def test_help_shows_examples_and_imports_nothing_heavy(name):
    program = (
        "import sys; sys.modules.update(torch=None, numpy=None); import bundler.cli as c; c.main()"
    )
    done = python("-c", program, *name.split(), "--help")
    assert (done.stderr, f"model-bundler {name}" in done.stdout) == ("", True)
