"""The runtimes that apps ship, on arm64 under qemu: the same bits, and the same answers."""

import json

import pytest
import torch
from torch import nn
from torch.ao import quantization

import bundler
import inflaters
import mobile_runtime
from inflaters.dtypes import BY_NAME
from mobile_runtime.formats import open_model
from mobile_runtime.host import Job, OnDevice, Subject
from mobile_runtime.host.devices.local import Native
from samples.common import photo
from samples.mobilenet import TinyMobileNet
from tests.support.arm64 import emulated_runner, optimise_for_mobile
from tests.support.commands import command
from tests.support.kinds import KINDS
from tests.support.models import Anything, defined, script
from tests.support.primitives import CASES, as_template

pytestmark = [pytest.mark.compiler, pytest.mark.tools]


@pytest.fixture(scope="module", params=["2.1.0", "1.13.1"])
def arm64(request, tmp_path_factory):
    return emulated_runner(tmp_path_factory, request.param)


def failures(model, path, runner):
    bundler.save(model, path)
    result = mobile_runtime.verify(path, device="native", runner=runner)
    assert result.machines[0].runtime.removeprefix("torch ") in str(runner)
    return [(row.sample, row.status, row.detail) for row in result.results if row.status != "ok"]


def test_arguments_from_the_host_keep_their_types_and_layout(arm64, ptl):
    model = defined(
        "def forward(self, d: Dict[str, Tensor], sizes: List[int], n: Optional[float]):\n"
        "  return d, sizes, n, d['x'].stride()\n"
    )
    model._save_for_lite_interpreter(str(ptl))
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    with open_model(ptl) as opened:
        job = Job.of(Subject.of(opened), libraries=(), timeout=60)
        with OnDevice(device=Native(arm64)).session(job) as session:
            leaves = session.call("forward", [{"x": x}, [4, 2], 0.1])
    assert [leaf.values.tolist() for leaf in leaves] == [x.tolist(), [4, 2], 0.1, [*x.stride()]]


def test_every_inflater_gives_the_hosts_bits(arm64, ptl):
    x, noise = torch.randn(2, 3, 40, 50), inflaters.randn(2, 3, 99)
    channels = torch.tensor([0.1, 0.2, 0.3]), torch.tensor([1, 2, 3])
    values = {name: make() for name, (make, _, _) in KINDS.items()}
    values |= {f"primitive {name}": as_template(recipe) for name, (recipe, _) in CASES.items()}
    values |= {  # those up to bfloat16; these runtimes have no later ones
        f"raw {name}": (x * 9).to(getattr(torch, name))[..., ::2]
        for name, dtype in BY_NAME.items()
        if dtype.code <= 15 and not dtype.quantized
    }
    for dtype in ("float16", "bfloat16", "float32", "float64", "complex64"):
        values |= {
            f"{f.__name__} {dtype}": f(99_999, dtype=dtype)
            for f in (inflaters.rand, inflaters.randn)
        }
    values |= {
        "randint": inflaters.randint(-5, 30_000, (9999,)),
        "wide randint": inflaters.randint(2**50, (9999,)),
        "full": inflaters.full((2, 3, 4, 5), 7, memory_format=torch.channels_last),
        "like floats": inflaters.like(x),
        "like integers": inflaters.like((x * 99).long()),
        "like bools": inflaters.like(x > 1),
        "quantized": inflaters.quantized(noise, 0.02, 3, torch.quint8),
        "per channel": torch.quantize_per_channel(x, *channels, 1, torch.qint8)[:, :, 1:3],
        "image": inflaters.image(photo()),
        "grey image": inflaters.image((photo()[0, 0, :99, :77] * 50 + 120).byte()),
        "nesting": {"猫": ([1, 2], None, 0.1, "é", (x[:0], True))},
        "custom": inflaters.custom(x, "{} * 2"),
    }
    samples = [
        bundler.Sample((inflaters.exact(value),), name=name) for name, value in values.items()
    ]
    assert failures(bundler.bundle(script(Anything()), samples), ptl, arm64) == []


def pictures():
    return [(inflaters.image(photo(size=96)),), (inflaters.randn(1, 3, 96, 96),)]


def test_a_float_model_verifies_with_default_tolerances(arm64, ptl):
    assert failures(bundler.bundle(script(TinyMobileNet()), pictures()), ptl, arm64) == []


def test_a_quantized_model_verifies_with_default_tolerances(arm64, ptl, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    layers = [nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()]
    layers += [nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, 100)]
    model = quantization.QuantWrapper(nn.Sequential(*layers)).eval()
    model.qconfig = quantization.get_default_qconfig("qnnpack")
    model = quantization.prepare(model)
    model(photo(size=96))
    traced = torch.jit.trace(quantization.convert(model), photo(size=96))
    assert failures(bundler.bundle(traced, pictures()), ptl, arm64) == []


@pytest.fixture(scope="module")
def optimised(tmp_path_factory):
    folder = tmp_path_factory.mktemp("optimiser")
    torch.jit.trace(TinyMobileNet().eval().features, torch.ones(1, 3, 32, 32)).save(folder / "m.pt")
    optimise_for_mobile(tmp_path_factory, folder / "m.pt", folder / "shipped.ptl")
    return folder / "shipped.ptl"


def test_an_xnnpack_model_runs_with_a_companion(arm64, optimised, ptl):
    shipped, there = (
        optimised.read_bytes(),
        ("--samples", ptl, "--device", "native", "--runner", arm64),
    )
    done = command("add", optimised, "-i", "randn:1x3x32x32", "--companion", "-o", ptl)
    assert (done.returncode, "needs XNNPACK" in done.stderr) == (0, True), done.stderr
    assert "OK: 1 ok" in command("verify", optimised, *there).stdout
    assert "OK: 1 ok" in command("verify", optimised, *there, "--record").stdout
    done = command(
        "bench", optimised, *there, "--runs", "2", "--processes", "1", "--profile", "--json"
    )
    assert "prepacked::conv2d_clamp_run" in [
        op["name"] for op in json.loads(done.stdout)["results"][0]["operators"]
    ]
    assert optimised.read_bytes() == shipped
