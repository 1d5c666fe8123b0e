"""Models that this torch cannot load as they are."""

import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import bundler
import mobile_runtime
from mobile_runtime.formats.table import bundle_of
from tests.support.archives import calling, records, rezipped
from tests.support.arm64 import emulated_runner, optimise_for_mobile
from tests.support.commands import python, run
from tests.support.mixed import refused
from tests.support.models import script
from tests.support.paths import FIXTURES
from tests.support.programs import stock
from tests.support.shipped import SHAPE, layered

pytestmark = pytest.mark.usefixtures("inside")
NOISE = "randn:" + "x".join(map(str, SHAPE))
PLAIN = "a temporary copy with plain operators ran"


@pytest.fixture
def shipped():
    """The model, with one sample whose outputs were recorded here."""
    shutil.copy(FIXTURES.parent / "optimised.ptl", "bare.ptl")
    return run("add", "bare.ptl", "-i", NOISE, "--expect", "full", "-o", "m.ptl")


def test_plain_operators_answer_as_the_model_did_before_it_was_optimised(shipped):
    assert PLAIN in shipped.stderr
    (output,) = bundle_of("m.ptl").manifest.methods[0].samples[0].expectation.outputs
    expected = layered()(*mobile_runtime.load("m.ptl").inputs())[0]
    assert expected.count_nonzero() not in (0, len(expected))  # the ReLU has work to do
    torch.testing.assert_close(
        torch.frombuffer(bytearray(output.data), dtype=torch.float), expected
    )
    result = mobile_runtime.verify("m.ptl")
    assert result.complete
    assert PLAIN in result.notes[0]
    assert b"ops.prepacked.conv2d_transpose_clamp_run" in b"".join(records("m.ptl").values())


def test_changed_weights_fail_through_plain_operators(shipped):
    contents = records("bare.ptl")
    largest = max(contents, key=lambda name: len(contents[name]))
    Path("other.ptl").write_bytes(rezipped(contents | {largest: bytes(len(contents[largest]))}))
    assert "wrong output" in run("verify", "other.ptl", "--samples", "m.ptl", status=1).stdout


def test_an_optimised_model_lends_its_samples(shipped):
    bundler.save(script(layered()), "float.ptl")
    assert "OK: 1 ok" in run("verify", "float.ptl", "--samples", "m.ptl").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status"), [("bench m.ptl", 2), ("compare m.ptl m.ptl --max-p90 1s", 1)]
)
def test_times_of_plain_operators_are_not_given_as_the_models(shipped, words, status):
    message = run(*words.split(), status=status).output
    assert "times would not be the model's" in message
    assert "runner build --libtorch" in message


@pytest.mark.slow
def test_convert_carries_an_optimised_model_to_executorch(shipped):
    run("convert", "m.ptl", "-o", "m.pte")
    buffer = Path("m.pte").read_bytes()
    (x,) = stock(buffer, "get_bundled_input_for_forward_0")
    torch.testing.assert_close(stock(buffer, "forward", x)[0], layered()(x))


@pytest.mark.compiler
@pytest.mark.tools
@pytest.mark.parametrize("release", ["2.1.0", "1.13.1"])
def test_outputs_of_plain_operators_pass_on_real_xnnpack(shipped, release, tmp_path_factory):
    torch.jit.trace(layered(), torch.ones(SHAPE)).save("traced.pt")
    optimise_for_mobile(tmp_path_factory, "traced.pt", "newer.ptl")
    assert PLAIN in run("add", "newer.ptl", "-i", NOISE, "-o", "newer.ptl").stderr
    runner = emulated_runner(tmp_path_factory, release)
    for path in ("m.ptl", "newer.ptl"):
        result = mobile_runtime.verify(path, device="native", runner=runner)
        assert result.complete
        assert not result.notes
    timed = mobile_runtime.benchmark("m.ptl", device="native", runner=runner, runs=2, processes=1)
    assert timed.results[0].engine == "lite"


def test_without_its_source_an_optimised_model_still_takes_samples(shipped):
    contents = {k: v for k, v in records("bare.ptl").items() if not k.startswith("code/")}
    Path("bare.ptl").write_bytes(rezipped(contents))
    said = run("add", "bare.ptl", "--from", "m.ptl", "-o", "o.ptl", status=1).stderr
    assert "needs XNNPACK" in said
    assert bundle_of("o.ptl").manifest.methods[0].samples[0].expectation


def test_a_lite_file_from_a_gpu_fails_as_in_an_app_and_the_remedy_works():
    bundler.save(bundler.bundle(script(nn.Linear(2, 2)), [(torch.ones(2),)]), "m.ptl")
    contents = records("m.ptl")
    contents["data.pkl"] = contents["data.pkl"].replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:0")
    Path("m.ptl").write_bytes(rezipped(contents))
    with pytest.raises((RuntimeError, NotImplementedError), match=r"(?i)cuda|nvidia"):
        torch._C._load_for_lite_interpreter("m.ptl", None)
    message = refused("verify", "m.ptl")
    assert "saved on cuda:0, so an app cannot load it" in message
    assert "bundler.save(torch.jit.load(path, map_location='cpu'), path)" in message
    bundler.save(torch.jit.load("m.ptl", map_location="cpu"), "m.ptl")
    assert mobile_runtime.verify("m.ptl").complete


@pytest.mark.slow
def test_torchvisions_operators_are_found_if_it_is_installed(tmp_path, monkeypatch):
    Path("m.ptl").write_bytes(calling("torchvision::twice"))
    add = ("-m", "bundler", "add", "m.ptl", "-i", "ones:1", "--expect", "full", "-o", "o.ptl")
    assert "needs torchvision::twice" in run(*add[2:], "--allow", "unsupported").stderr
    assert "Install the torchvision" in refused("verify", "o.ptl")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/torchvision.py").write_text(
        "import torch\n"
        "library = torch.library.Library('torchvision', 'FRAGMENT')\n"
        "library.define('twice(Tensor x) -> Tensor')\n"
        "library.impl('twice', lambda x: x + x, 'CPU')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    done = python(*add, "--replace")
    assert done.returncode == 0, done.stderr
    (output,) = bundle_of("o.ptl").manifest.methods[0].samples[0].expectation.outputs
    assert output.data == torch.tensor(2.0).numpy().tobytes()


@pytest.mark.parametrize(
    ("operator", "words"),
    [
        ("vulkan_prepack::run_linear", "needs the Vulkan backend, which"),
        ("metal_prepack::linear_run", "needs the Metal backend, which"),
        ("acme::blur", "needs acme::blur, which"),
    ],
)
def test_a_model_that_cannot_run_here_takes_outputs_from_another(operator, words):
    Path("m.ptl").write_bytes(calling(operator))
    bundler.save(bundler.bundle(script(nn.Tanh()), [(torch.ones(2),)]), "reference.ptl")
    carry = "add", "m.ptl", "--from", "reference.ptl", "-o", "o.ptl"
    assert "--allow unsupported" in run(*carry, status=1).stderr  # as nothing was checked
    said = run(*carry, "--allow", "unsupported").stderr
    assert words in said
    assert "no expected outputs" not in said
    assert bundle_of("o.ptl").manifest.samples() == bundle_of("reference.ptl").manifest.samples()
    assert words in refused("verify", "o.ptl")
