"""From TorchScript to ExecuTorch, with the same samples and the same answers."""

import pytest
import torch
from torch import nn

import bundler
import inflaters
import mobile_runtime
from mobile_runtime.formats.table import bundle_of
from tests.support.commands import run
from tests.support.models import Counter, Net, defined, script
from tests.support.programs import Function, program, stock
from tests.support.values import facts

pytestmark = pytest.mark.usefixtures("inside")

IMAGE = torch.zeros(1, 3, 8, 8)


def noise(batch):
    return (inflaters.randn(batch, 3, 8, 8),)


def expectations(path):
    return [sample.expectation for sample in bundle_of(path).manifest.samples().values()]


def test_methods_sizes_samples_and_outputs_come_across(tmp_path, runner):
    net, last = Net().eval(), torch.rand(1, 3, 8, 8).to(memory_format=torch.channels_last)
    samples = {"forward": [noise(1), noise(5)], "embed": [bundler.Sample((last,), name="last")]}
    bundler.save(bundler.bundle(script(net), samples), "old.ptl")
    assert "Verified 3 samples" in run("convert", "old.ptl", "-o", "new.pte").stdout
    assert expectations("new.pte") == expectations("old.ptl")
    old, new = mobile_runtime.load("old.ptl"), mobile_runtime.load("new.pte")
    assert new.samples == old.samples
    assert facts(new.inputs("forward", 1)) == facts(old.inputs("forward", 1))
    assert facts(new.inputs("embed", "last")) == facts((last.contiguous(),))
    between = torch.randn(3, 3, 8, 8)
    (output,) = stock((tmp_path / "new.pte").read_bytes(), "forward", between)
    torch.testing.assert_close(output, net(between))
    assert "delegates/XnnpackBackend" in bundler.size.measure("new.pte").parts
    for options in ({}, {"device": "native", "runner": runner}):
        result = mobile_runtime.compare("old.ptl", "new.pte", processes=2, runs=6, **options)
        assert [(row.old.engine, row.new.engine) for row in result.results] == [
            ("lite", "executorch")
        ] * 3
        (note,) = result.notes
        assert f"embed['last']{' on native' * bool(options)} differ" in note


@pytest.mark.slow
@pytest.mark.parametrize(
    "prepare", [lambda net: torch.jit.trace(net, IMAGE), lambda net: torch.jit.freeze(script(net))]
)
def test_traced_and_frozen_models_without_outputs_are_held_to_the_old_model(prepare):
    bundler.save(bundler.bundle(prepare(Net().eval()), [noise(1), noise(2)], expect=None), "old.pt")
    run("convert", "old.pt", "-o", "new.pte")
    assert mobile_runtime.verify("new.pte").complete


@pytest.mark.slow
def test_a_trace_that_computes_with_sizes():
    traced = torch.jit.trace(Function(lambda x: x.flatten()[: x.size(1) * 2 + 1] + 1).eval(), IMAGE)
    bundler.save(bundler.bundle(traced, [noise(1)]), "old.ptl")
    assert "Verified 1 sample" in run("convert", "old.ptl", "-o", "new.pte").stdout


def test_containers_numbers_and_defaults():
    model = defined("""
def forward(self, x: Dict[str, Tensor], ys: List[Tensor], k: float, m: Optional[Tensor] = None):
    return {"a": x["a'\\""] * k, "b": ys[0] + ys[1]}
""")
    row = ({"a'\"": torch.rand(3)}, [torch.rand(2), torch.rand(1).expand(2)], 0.5)
    row[0]["b"] = torch.ones(1)
    other = ({"b": torch.ones(1), "a'\"": torch.rand(3)}, *row[1:])
    bundler.save(bundler.bundle(model, [row, other]), "old.ptl")
    run("convert", "old.ptl", "-o", "new.pte")
    assert expectations("new.pte") == expectations("old.ptl")


@pytest.mark.parametrize(
    ("source", "rows", "words"),
    [
        ("x: Tensor, mode: str):\n  return x", [(IMAGE, "a")], "forward[0].mode is a string"),
        ("x: Tensor, k: int):\n  return x * k", [(IMAGE, 1), (IMAGE, 2)], "one value of each"),
        (
            "x: Tensor):\n  while bool(x.sum() < 9):\n    x = x + 1\n  return x",
            [(IMAGE,)],
            "torch cannot convert forward",
        ),
    ],
)
def test_what_stands_in_the_way_is_named(source, rows, words, tmp_path):
    bundler.save(bundler.bundle(defined(f"def forward(self, {source}\n"), rows), "old.ptl")
    assert words in run("convert", "old.ptl", "-o", "new.pte", status=2).stderr
    assert not (tmp_path / "new.pte").exists()


def test_state_is_named():
    bundler.save(bundler.bundle(script(Counter()), [(torch.ones(2),)]), "old.ptl")
    assert "own state" in run("convert", "old.ptl", "-o", "n.pte", status=2).stderr


def test_quantized_operators_are_named():
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 8)))
    bundler.save(bundler.bundle(script(model), [(torch.rand(1, 8),)]), "old.ptl")
    assert "quantized::linear_dynamic" in run("convert", "old.ptl", "-o", "n.pte", status=2).stderr


@pytest.mark.slow
def test_from_carries_samples_to_a_model_exported_by_hand(tmp_path):
    net = Net().eval()
    bundler.save(bundler.bundle(script(net), [noise(1)]), "old.ptl")
    bundler.save(program({"forward": (net, (IMAGE,))}), "same.pte")
    bundler.save(program({"forward": (Net(), (IMAGE,))}), "other.pte")
    run("add", "same.pte", "--from", "old.ptl", "-o", "new.pte")
    assert expectations("new.pte") == expectations("old.ptl")
    run("add", "old.ptl", "--replace", "--from", "new.pte", "-o", "back.ptl")
    assert expectations("back.ptl") == expectations("old.ptl")

    carry = ("add", "other.pte", "--from", "old.ptl", "-o", "o.pte")
    assert "forward[0]: wrong output" in run(*carry, status=1).stderr
    assert not (tmp_path / "o.pte").exists()
    run(*carry, "--rtol", "9")
    run(*carry, "--expect", "full", status=1)
    run(*carry, "--record")
    assert expectations("o.pte") != expectations("old.ptl")


@pytest.mark.slow
def test_tied_weights_are_stored_once(tmp_path):
    table, first, second = nn.Embedding(500, 64), nn.Linear(64, 64), nn.Linear(64, 64)
    head = nn.Linear(64, 500, bias=False)
    head.weight, second.weight = table.weight, first.weight
    model = torch.jit.script(nn.Sequential(table, first, nn.ReLU(), second, head).eval())
    bundler.save(bundler.bundle(model, [(torch.tensor([[1, 499]]),)]), tmp_path / "m.ptl")
    assert "stored once" in run("convert", tmp_path / "m.ptl", "-o", tmp_path / "m.pte").stderr
    parts = bundler.size.measure(tmp_path / "m.pte").parts
    assert parts["constants/[500,64]:float32"] == 4 * 500 * 64
    assert parts["delegates/(weights)"] == 4 * (64 * 64 + 2 * 64)
