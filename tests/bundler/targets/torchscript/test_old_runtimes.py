"""Files as apps ship them take samples here, and pass on the runtimes that those apps have.

Every expected output is recorded from a plain model on this machine's torch.
"""

import subprocess

import pytest
import torch
from torch import nn

import bundler
import inflaters
import mobile_runtime
from tests.support.archives import lite_bytes, records
from tests.support.arm64 import emulated_runner, optimise_for_mobile
from tests.support.commands import run
from tests.support.kinds import KINDS
from tests.support.models import Anything, Net, defined, script
from tests.support.network import TOOLS
from tests.support.primitives import CASES, as_template
from tests.support.self_tests import CHANGES, Structured, before_and_after, cases, shelved

pytestmark = [pytest.mark.compiler, pytest.mark.tools]
IMAGES = [(inflaters.randn(1, 3, 9, 9),), (torch.ones(2, 3, 9, 9),)]
OPERATOR = """
#include <ATen/ops/add.h>
#include <torch/library.h>
TORCH_LIBRARY(shipped, library) {
  library.def("twice(Tensor x) -> Tensor", [](const at::Tensor& x) { return at::add(x, x); });
}
"""


@pytest.fixture(scope="module", params=["2.1.0", "1.13.1"])
def release(request):
    return request.param


def add_from(reference, samples, path, *flags):
    bundler.save(bundler.bundle(reference, samples), path.with_name("reference.ptl"))
    run("add", path, "--from", path.with_name("reference.ptl"), *flags, "-o", path)


def statuses(path, factory, release):
    result = mobile_runtime.verify(path, device="native", runner=emulated_runner(factory, release))
    assert result.machines[0].runtime == f"torch {release}"
    return [
        row.status if row.status == "ok" else (row.sample, row.detail) for row in result.results
    ]


@pytest.mark.parametrize("version", range(4, 10))
def test_every_bytecode_version(version, release, ptl, tmp_path_factory):
    model = script(Net())
    ptl.write_bytes(lite_bytes(torch.jit.freeze(model, ["embed"]), version))
    add_from(model, {"forward": IMAGES, "embed": IMAGES[:1]}, ptl)
    assert statuses(ptl, tmp_path_factory, release) == ["ok"] * 3


@pytest.fixture(scope="module")
def optimised(tmp_path_factory):
    folder = tmp_path_factory.mktemp("optimised")
    layers = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.ConvTranspose2d(4, 2, 2, 2), nn.Flatten()]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = torch.jit.trace(nn.Sequential(*layers, nn.Linear(392, 5)).eval(), *IMAGES[1])
    model.save(folder / "model.pt")
    optimise_for_mobile(tmp_path_factory, folder / "model.pt", folder / "model.ptl")
    for context in (b"\nConv2dOpContext", b"\nTransposeConv2dOpContext", b"\nLinearOpContext"):
        assert context in records(folder / "model.ptl")["bytecode.pkl"]
    return model, (folder / "model.ptl").read_bytes()


@pytest.mark.parametrize("release", ["2.1.0", "1.13.1", "1.11.0"])
def test_a_model_from_optimize_for_mobile(optimised, release, ptl, tmp_path_factory):
    model, shipped = optimised
    ptl.write_bytes(shipped)
    add_from(model, IMAGES, ptl)
    assert statuses(ptl, tmp_path_factory, release) == ["ok"] * 2


def test_a_model_with_a_custom_operator(release, ptl, tmp_path_factory, monkeypatch):
    library = torch.library.Library("shipped", "FRAGMENT")
    library.define("twice(Tensor x) -> Tensor")
    ptl.write_bytes(
        lite_bytes(defined("def forward(self, x):\n  return torch.ops.shipped.twice(x)\n"))
    )
    del library
    reference = defined("def forward(self, x):\n  return x * 2\n")
    add_from(reference, IMAGES, ptl, "--allow", "unsupported")

    root, built = TOOLS / release / "torch", ptl.with_name("twice.so")
    flags = ["-std=c++17", "-w", "-D_GLIBCXX_USE_CXX11_ABI=0", "-I", root / "include"]
    compiler = ["aarch64-linux-gnu-g++", *flags, "-shared", "-fPIC", "-x", "c++", "-", "-o", built]
    subprocess.run(
        [*compiler, "-L", root / "lib", "-ltorch_cpu"], input=OPERATOR.encode(), check=True
    )
    emulated_runner(tmp_path_factory, release)
    monkeypatch.setenv("QEMU_SET_ENV", f"LD_PRELOAD={built}")
    assert statuses(ptl, tmp_path_factory, release) == ["ok"] * 2


def test_every_recipe_gives_the_hosts_bits_on_the_oldest_runtime(ptl, tmp_path_factory):
    x, channels = torch.randn(2, 3, 4), (torch.tensor([0.1, 0.2, 0.3]), torch.tensor([1, 2, 3]))
    values = {name: make() for name, (make, _, _) in KINDS.items()}
    values |= {f"primitive {name}": as_template(recipe) for name, (recipe, _) in CASES.items()}
    values |= {
        "per tensor": torch.quantize_per_tensor(x, 0.1, 3, torch.quint8),
        "per channel": torch.quantize_per_channel(x, *channels, 1, torch.qint8),
        "gaps": x[:, ::2],
        "nesting": {"猫": ([1, 2], None, 0.1, "é", (x[:0], True), {1: [()]})},
        "custom": inflaters.custom(x, "{} * 2"),
    }
    samples = [bundler.Sample((inflaters.exact(x),), name=name) for name, x in values.items()]
    ptl.write_bytes(lite_bytes(script(Anything()), 4))
    add_from(script(Anything()), samples, ptl)
    assert statuses(ptl, tmp_path_factory, "1.11.0") == ["ok"] * len(samples)


@pytest.mark.parametrize("version", ["2.1.0", "1.13.1", "1.11.0"])
def test_self_test_gives_the_verdicts_of_the_table(version, ptl, tmp_path_factory):
    def verdicts(module):
        bundler.save(module, ptl)
        words = [emulated_runner(tmp_path_factory, version), "--model", ptl, "--verify"]
        done = subprocess.run(words, capture_output=True, text=True)
        assert done.stdout.endswith(f"torch {version}\n"), done.stderr
        return [line.split(": ")[1].split(" (")[0] for line in done.stdout.splitlines()[:-1]]

    module, passes = shelved(cases())
    assert verdicts(module) == ["ok" if x else "wrong output" for x in passes.values()]
    samples = [(inflaters.randn(2, 3), flag) for flag in (True, False)]
    assert verdicts(bundler.bundle(script(Structured()), samples, self_test=True)) == ["ok", "ok"]
    for name in CHANGES:
        assert [verdicts(x) for x in before_and_after(name)] == [["ok"], ["wrong output"]], name
