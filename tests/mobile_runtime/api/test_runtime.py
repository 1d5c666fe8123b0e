"""`load`, `verify` and `benchmark` on real files."""

import zipfile
from dataclasses import replace

import pytest
import torch
import torch.utils.bundled_inputs as upstream
from torch import nn

import bundler
import inflaters
import mobile_runtime
from mobile_runtime.formats.table import open_model
from mobile_runtime.manifest.writer import Payload, write_bundle
from tests.support.hosts import divides_by_trap, needs_qnnpack
from tests.support.models import Counter, Identity, Net, defined, script
from tests.support.samples import PHOTO, SAMPLES
from tests.support.saving import edit_record, manifest_of
from tests.support.values import facts

SAVERS = {
    "torchscript": lambda model, path: model.save(path),
    "lite": lambda model, path: model._save_for_lite_interpreter(path),
    "flatbuffer": lambda model, path: model._save_for_lite_interpreter(path, _use_flatbuffer=True),
}


def statuses(path):
    return [result.status for result in mobile_runtime.verify(path).results]


@pytest.mark.parametrize("saver", SAVERS)
def test_every_container_is_told_by_its_content(saver, tmp_path):
    path = tmp_path / "mödel 1.bin"
    SAVERS[saver](bundler.bundle(script(Net()), SAMPLES), str(path))
    loaded = mobile_runtime.load(path)
    assert [(s.method, s.index, s.name, s.note) for s in loaded.samples] == [
        ("forward", 0, None, None),
        ("forward", 1, "cat", "daylight"),
        ("embed", 0, None, None),
    ]
    assert (
        facts(loaded.inputs("forward", "cat"))
        == facts(loaded.inputs("embed", 0))
        == facts((PHOTO,))
    )
    with pytest.raises(bundler.Error, match="Did you mean 'cat'"):
        loaded.inputs("forward", "cats")
    assert mobile_runtime.verify(path).complete


@pytest.mark.parametrize("saver", SAVERS)
def test_upstreams_bundles_run_but_are_no_plain_pass(saver, tmp_path):
    ptl = tmp_path / "model.pt"
    model = upstream.bundle_inputs(
        script(Identity()), [(torch.ones(2),), (upstream.bundle_randn(3),)]
    )
    SAVERS[saver](model, str(ptl))
    assert mobile_runtime.load(ptl).inputs("forward", 0)[0].tolist() == [1, 1]
    assert not mobile_runtime.verify(ptl).ok
    result = mobile_runtime.verify(ptl, strict=False)
    assert (result.ok, result.complete) == (True, False)
    assert [r.status for r in result.results] == ["unchecked"] * 2


def test_python_refuses_a_renamed_file_as_the_commands_do(ptl):
    bundler.bundle(script(Identity()), [(torch.ones(2),)]).save(str(ptl))
    for job in (mobile_runtime.verify, mobile_runtime.benchmark, bundler.strip):
        with pytest.raises(bundler.Error, match=r"renamed to \.ptl"):
            job(ptl)


def test_a_callers_mistake_is_not_blamed_on_the_file(ptl):
    bundler.save(script(Identity()), ptl)
    with pytest.raises(TypeError, match=r"^mine$"), open_model(ptl):
        raise TypeError("mine")


def test_a_changed_model_gives_a_wrong_output(ptl):
    bundled = bundler.bundle(script(Net()), SAMPLES)
    with torch.no_grad():
        bundled.head.weight.mul_(1.01)
    bundler.save(bundled, ptl)
    result = mobile_runtime.verify(ptl)
    assert not result.ok
    assert [r.status for r in result.results] == ["wrong output", "wrong output", "ok"]


def test_a_damaged_payload_gives_a_wrong_input(ptl):
    bundler.save(bundler.bundle(script(Identity()), [(torch.randn(9),), (torch.ones(9),)]), ptl)
    edit_record(ptl, "data/0", lambda data: bytes([data[0] ^ 1]) + data[1:])
    first, second = mobile_runtime.verify(ptl).results
    assert (first.status, second.status) == ("wrong input", "ok")
    assert first.detail.startswith("x was regenerated with other values")


def test_each_sample_starts_from_the_saved_state(ptl):
    model = script(Counter())
    model(torch.ones(2))
    bundled = bundler.bundle(model, [(torch.ones(2),)] * 3)
    recorded = [s.expectation.outputs[0].data for s in manifest_of(bundled).methods[0].samples]
    assert recorded == [torch.full((2,), 2.0).numpy().tobytes()] * 3
    bundler.save(bundled, ptl)
    assert statuses(ptl) == ["ok"] * 3


def test_chance_is_announced_and_only_shapes_are_checked(ptl):
    model = defined(
        "def forward(self, x):\n  return x\n"
        "def noisy(self, x):\n  return (x + torch.rand(1) > -5).all()\n"
        "def varying(self):\n  return torch.rand(99).gt(0.5).nonzero()\n"
    )
    samples = {
        "forward": [(inflaters.custom(torch.ones(3), "torch.rand_like({})"),), (torch.ones(3),)],
        "noisy": [(torch.ones(3),)],
        "varying": [()],
    }
    with pytest.warns(bundler.BundleWarning, match="only shapes and dtypes") as caught:
        bundler.save(bundler.bundle(model, samples), ptl)
    assert "a custom input is random" in str(caught[0].message)
    assert statuses(ptl) == ["shapes only", "ok", "shapes only", "unchecked"]


@needs_qnnpack
def test_quantized_models_are_recorded_and_verified_with_qnnpack(ptl):
    engine = torch.backends.quantized.engine
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(64, 99)))
    bundled = bundler.bundle(script(model), [(inflaters.randn(4, 64),)], rtol=1e-6)
    manifest = manifest_of(bundled)
    assert (manifest.quantized_engine, torch.backends.quantized.engine) == ("qnnpack", engine)
    bundler.save(bundled, ptl)
    assert statuses(ptl) == ["ok"]

    blob = bundled._bundled_inputs_deflated_forward.numpy().tobytes()
    payload = Payload()
    payload.add(blob, 1)
    blob = write_bundle(replace(manifest, quantized_engine="elsewhere"), payload)
    bundled._bundled_inputs_deflated_forward = torch.tensor(list(blob), dtype=torch.uint8)
    bundler.save(bundled, ptl)
    (result,) = mobile_runtime.verify(ptl).results
    assert (result.status, "elsewhere" in result.detail) == ("shapes only", True)


def test_a_method_that_raises_fails_only_its_sample(ptl):
    bundler.save(bundler.bundle(script(Net()), [(torch.ones(1),), (PHOTO,)], expect=None), ptl)
    assert statuses(ptl) == ["error", "unchecked"]
    with pytest.raises(bundler.Error, match=r"forward\[0\] failed on local"):
        mobile_runtime.benchmark(ptl, runs=1)


@pytest.mark.parametrize("run", [mobile_runtime.verify, mobile_runtime.benchmark])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("while n > 0:\n    n = n | 1\n  return n", r"did not return from forward\[0\] within 1 s"),
        pytest.param(
            "return (-9223372036854775807 - n) % -n",
            r"crashed in forward\[0\] \(SIGFPE\)",
            marks=divides_by_trap,
        ),
    ],
    ids=["hang", "crash"],
)
def test_a_crash_or_hang_becomes_an_error(run, body, words, ptl):
    model = defined(f"def forward(self, n: int):\n  {body}\n")
    bundler.save(bundler.bundle(model, [(1,)], expect=None), ptl)
    with pytest.raises(bundler.Error, match=words):
        run(ptl, timeout=1)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda p: p.unlink(), "no such file"),
        (lambda p: p.write_bytes(b""), "is empty"),
        (lambda p: p.write_bytes(p.read_bytes()[:-99]), "damaged or cut short"),
        (lambda p: p.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda p: torch.save({"w": PHOTO}, p), "state dict"),
        (lambda p: zipfile.ZipFile(p, "w").close(), "not a TorchScript model"),
        (
            lambda p: edit_record(p, "data/0", lambda d: d[:-20] + b"x" + d[-19:]),
            "fails its checksum",
        ),
    ],
)
def test_bad_files_are_named_for_what_they_are(spoil, words, ptl):
    bundler.save(bundler.bundle(script(Identity()), [(PHOTO,)]), ptl)
    spoil(ptl)
    with pytest.raises(mobile_runtime.Error, match=words):
        mobile_runtime.verify(ptl)


def test_a_newer_format_says_so(ptl, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr("mobile_runtime.manifest.model.Manifest.version", 99)
        later_release.setattr("mobile_runtime.manifest.blob.VERSION", 99)
        bundler.save(script(Identity()), ptl)
        bundler.bundle(ptl, [(PHOTO,)]).save(str(ptl))
    with pytest.raises(mobile_runtime.Error, match=r"format 99.*Upgrade"):
        mobile_runtime.load(ptl)
