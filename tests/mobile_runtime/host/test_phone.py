"""The portable runner, through the real adbd, on arm64 under qemu, in a root that has no libc."""

import contextlib
import json
import sys

import pytest
import torch

import bundler
import inflaters
from samples.mobilenet import TinyMobileNet
from tests.support.arm64 import optimise_for_mobile
from tests.support.commands import run
from tests.support.models import Net
from tests.support.network import TOOLS, network
from tests.support.phone import start_phone
from tests.support.programs import program

pytestmark = [pytest.mark.compiler, pytest.mark.tools, pytest.mark.root, pytest.mark.network]
PICTURE = (inflaters.randn(1, 3, 32, 32),)


@pytest.fixture(scope="module")
def phone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phone")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        # ExecuTorch is downloaded, as it is for a user. torch's wheel is large, and already here.
        run("runner", "build", "--arm64", "--libtorch", TOOLS / "2.1.0/torch")
        with network(folder) as net:
            device, net.root = start_phone(net, 5803)
            net.bundler = lambda *words: net.run(
                sys.executable, "-m", "bundler", *words, "--device", device
            )
            yield net


@pytest.fixture(scope="module")
def pte(phone):
    exported = program({"forward": (Net(), (torch.ones(1, 3, 32, 32),))}, xnnpack=True)
    bundler.save(bundler.bundle(exported, [PICTURE]), phone.folder / "model.pte")
    return phone.folder / "model.pte"


@pytest.fixture(scope="module")
def xnnpack_ptl(phone, tmp_path_factory):
    """A model from optimize_for_mobile, with the outputs that it had before that."""
    plain, shipped = phone.folder / "plain.pt", phone.folder / "shipped.ptl"
    traced = torch.jit.trace(TinyMobileNet().eval().features, torch.ones(1, 3, 32, 32))
    traced.save(plain)
    optimise_for_mobile(tmp_path_factory, plain, shipped)
    bundler.save(bundler.bundle(traced, [PICTURE]), phone.folder / "plain.ptl")
    run("add", shipped, "--from", phone.folder / "plain.ptl", "-o", shipped)
    return shipped


def report(done):
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def test_a_pte_verifies_and_its_broken_twin_does_not(phone, pte):
    result = report(phone.bundler("verify", pte, "--json"))
    assert [row["status"] for row in result["results"]] == ["ok"]
    assert result["machines"][0]["runtime"].startswith("executorch 1.")
    assert result["machines"][0]["runtime"].endswith(" (Linux build)")

    torch.manual_seed(1)
    model = Net()
    exported = program({"forward": (model, (torch.ones(1, 3, 32, 32),))})
    twin = phone.folder / "twin.pte"
    bundler.save(bundler.bundle(exported, [PICTURE]), good := phone.folder / "good.pte")
    bias = model.head.bias.detach()
    twin.write_bytes(exported.buffer.replace(bias.numpy().tobytes(), (bias + 1).numpy().tobytes()))
    result = report(phone.bundler("verify", twin, "--samples", good, "--json"))
    assert [row["status"] for row in result["results"]] == ["wrong output"]


def test_an_xnnpack_ptl_verifies(phone, xnnpack_ptl):
    assert (
        b"prepacked::conv2d_clamp_run"
        in run("size", xnnpack_ptl, "--format", "operators").stdout_bytes
    )
    result = report(phone.bundler("verify", xnnpack_ptl, "--json"))
    assert [row["status"] for row in result["results"]] == ["ok"]
    assert result["machines"][0]["runtime"] == "torch 2.1.0 (Linux build)"
    libcs = [path.relative_to(phone.root) for path in (phone.root / "data").rglob("libc.so*")]
    assert list(map(str, libcs)) == ["data/local/tmp/model-bundler/portable-runner/lib/libc.so.6"]
    assert not list(phone.root.glob("lib*")) + list(phone.root.glob("system/lib*"))


def test_a_timing_reports_the_processors_temperature_alone(phone, pte):
    zones = {"soc": 99, "cpu-hw-trip-0": 105_000, "cpu-1-0": 41_500, "battery": 45_000}
    for number, (kind, reading) in enumerate(zones.items()):
        zone = phone.root / f"sys/class/thermal/thermal_zone{number}"
        zone.mkdir(parents=True)
        (zone / "type").write_text(f"{kind}\n")
        (zone / "temp").write_text(f"{reading}\n")
    result = report(phone.bundler("bench", pte, "--runs", "2", "--processes", "2", "--json"))
    assert len(result["results"]) == 1
    assert result["machines"][0]["product"] == "Stand-in"
    assert result["machines"][0]["temperature_c"] == 41.5


@contextlib.contextmanager
def without(phone, path):
    folder = phone.root / path
    folder.rename(phone.folder / "aside")
    try:
        yield
    finally:
        (phone.folder / "aside").rename(folder)


def test_a_missing_cpu_file_is_named(phone, pte):
    with without(phone, "sys/devices/system/cpu/possible"):
        done = phone.bundler("verify", pte)
    assert done.returncode == 2
    assert "needs /sys/devices/system/cpu/possible" in done.stderr


def test_a_missing_random_device_is_named(phone, xnnpack_ptl):
    with without(phone, "dev"):
        (phone.root / "dev").mkdir()
        (phone.root / "dev/null").touch()
        done = phone.bundler("verify", xnnpack_ptl)
        (phone.root / "dev/null").unlink()
    assert done.returncode == 2
    assert "needs /dev/urandom" in done.stderr


def test_diagnose_reads_the_layers_on_the_phone(phone, pte):
    found = report(phone.bundler("diagnose", pte, "--json"))
    assert (found["ok"], found["against"]) == (True, f"{pte} on local")
    assert "conv" in {layer["operator"] for layer in found["layers"]}
    assert max(layer["own_error"] for layer in found["layers"]) < 1e-4
