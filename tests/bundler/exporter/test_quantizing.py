"""Quantized exports, run on ExecuTorch itself and judged against the eager model."""

import re
import warnings

import pytest
import torch
from torch import nn

import bundler
import mobile_runtime
from bundler import InputSpec
from tests.support.programs import decoded, stock

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::bundler.BundleWarning")]


class Spiky(nn.Module):
    """One channel of `spike` is huge, and is dropped, so int8 leaves the others no levels."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.spike, self.last = nn.Linear(64, 64), nn.Linear(64, 65), nn.Linear(64, 64)
        self.spike.bias.data[-1] = 500

    def forward(self, x):
        return self.last(self.spike(self.first(x).tanh())[:, :-1].tanh())


def rows(count, seed):
    return torch.randn(count, 1, 64, generator=torch.Generator().manual_seed(seed))


def error(program, model, x):
    return float((stock(program.buffer, "forward", x)[0] - model(x)).norm() / model(x).norm())


def test_only_the_layer_that_breaks_the_check_stays_in_float(tmp_path):
    model = Spiky().requires_grad_(False)
    with pytest.warns(bundler.BundleWarning) as said:
        program = bundler.export(
            model,
            samples=[(rows(1, 1)[0],)],
            data=list(rows(16, 2)),
            quantize="int8",
            check="sqnr:20",
            self_test=True,
        )
    report = str(said[-1].message).splitlines()
    assert "2 of 3 layers in int8, calibrated on 16 inputs" in report[-2]
    assert report[-1].startswith("  spike (linear): effect")
    assert all(1e-3 < error(program, model, x) < 0.1 for x in rows(4, 3))
    bundler.save(program, tmp_path / "m.pte")
    (result,) = mobile_runtime.verify(tmp_path / "m.pte").results
    assert result.status == "ok"
    assert result.metrics["sqnr_db"] < 60  # so the stored answer is not the file's own


def test_a_check_that_no_choice_passes_says_how_close_it_came():
    with pytest.raises(bundler.Error, match=r"keeps 2 of 3 layers in float: on forward\[0\].* dB"):
        bundler.export(Spiky(), samples=[(rows(1, 1)[0],)], quantize="int8", check="sqnr:80")


def test_a_limit_on_the_data_set_chooses_layers_too():
    options = {"data": list(rows(40, 2)), "min_agreement": "60%", "quantize": "int8", "rtol": 9}
    with pytest.warns(bundler.BundleWarning, match=r"spike \(linear\)"):
        bundler.export(Spiky(), [InputSpec((1, 64))], **options)


@pytest.mark.parametrize(
    ("kind", "share", "most"),
    [("fp16", 0.6, 0.005), ("int8-dynamic", 0.35, 0.03), ("int4", 0.27, 0.1)],
)
def test_each_kind_shrinks_the_file_and_takes_any_length(kind, share, most):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(500, 128), nn.Linear(128, 1024)).requires_grad_(False)
    spec = InputSpec((1, (1, 12)), torch.int64, high=500)
    program = bundler.export(model, [spec], quantize=kind)
    assert len(program.buffer) < share * 4 * sum(x.numel() for x in model.parameters())
    assert 0 < error(program, model, torch.arange(7)[None]) < most


def test_noise_does_not_calibrate():
    with pytest.raises(bundler.Error, match="has only noise"):
        bundler.export(Spiky(), [InputSpec((1, 64))], quantize="int8")


def test_a_top_class_that_is_kept_keeps_no_layer_in_float():
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 4))
    model[1].bias.data[2] = 9
    program = bundler.export(model, samples=[(rows(1, 1)[0],)], quantize="int8", check="top1")
    assert model[0].weight.detach().numpy().tobytes() not in program.buffer


def test_the_effects_are_those_that_diagnose_finds_in_the_file(tmp_path):
    model, samples = Spiky().requires_grad_(False), [(rows(1, 1)[0],)]
    bundler.save(
        bundler.export(model, samples=samples, quantize="int8", rtol=9), tmp_path / "m.pte"
    )
    worst = bundler.diagnose(tmp_path / "m.pte", against=model).suspects[0]
    with pytest.warns(bundler.BundleWarning) as said:
        bundler.export(model, samples=samples, quantize="int8", check="sqnr:20")
    name, effect = re.search(r"(\w+) \(linear\): effect (.*)%", str(said[-1].message)).groups()
    assert (name, float(effect) / 100) == (worst.name, pytest.approx(worst.effect, rel=0.05))


@pytest.mark.parametrize(("loud", "kept"), [(2, 0), (3, 1)])
def test_a_layer_that_clips_on_a_held_out_input_stays_in_float(loud, kept):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 64))
    data = rows(4, 2)
    data[loud] *= 4
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", bundler.BundleWarning)
        bundler.export(model, samples=[(data[0],)], data=list(data), quantize="int8", rtol=0.15)
    assert sum("\n  0 (linear)" in str(x.message) for x in said) == kept


@pytest.mark.parametrize("backend", ["vulkan", "coreml"])
def test_a_backend_that_cannot_run_here_is_quantized_by_its_own_quantizer(backend):
    model = Spiky().requires_grad_(False)
    model.last = nn.Linear(64, 4096).requires_grad_(False)
    model.spike.weight[:, 0] = 40  # which leaves the other weights of a row no levels
    model.first.weight[0] = model.first.bias[0] = 0
    options = {"quantize": "int8", "backend": backend, "check": "sqnr:20", "self_test": True}
    with pytest.warns(bundler.BundleWarning) as said:
        program = bundler.export(model, samples=[(x,) for x in rows(3, 1)], **options)
    report = "\n".join(str(x.message) for x in said)
    assert "the file was not run" in report
    assert re.search(r"2 of 3 layers in int8.*\n  spike \(linear\)", report)
    forward = decoded(program.buffer).program.execution_plan[0]
    assert [x.id.lower() for x in forward.delegates] == [f"{backend}backend"]
    assert not forward.operators
    assert len(program.buffer) < 1.5 * model.last.weight.numel()


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_float_and_int8_store_the_same_samples(quantize, tmp_path):
    (x,), spec = rows(1, 1), InputSpec((1, 64))
    program = bundler.export(nn.Linear(64, 8), [spec], [(x,)], backend="xnnpack", quantize=quantize)
    bundler.save(program, tmp_path / "m.pte")
    assert len(mobile_runtime.verify(tmp_path / "m.pte").results) == 1
    assert torch.equal(mobile_runtime.load(tmp_path / "m.pte").inputs("forward", 0)[0], x)


class Joined(nn.Module):
    """Only the join is hurt by int8, as its parts share one range."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64)

    def forward(self, x):
        return self.linear(torch.cat([x, x.abs().exp().exp().clamp(max=900)], 1)[:, :64].tanh())


class Table(nn.Module):
    """Only the embedding is hurt by int8, as one of its columns is huge."""

    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(9, 65), nn.Linear(64, 64)
        self.table.weight.data[:, -1] = 900

    def forward(self, x):
        return self.linear(self.table(x[0, :1].abs().long())[:, :64].tanh())


@pytest.mark.parametrize(("make", "operator"), [(Joined, "cat"), (Table, "embedding")])
def test_a_layer_that_is_said_to_stay_in_float_does(make, operator):
    torch.manual_seed(0)
    model, (x,) = make().requires_grad_(False), rows(1, 1)
    with pytest.warns(bundler.BundleWarning, match=rf"\({operator}\): effect"):
        program = bundler.export(model, samples=[(x,)], quantize="int8", check="sqnr:25")
    assert 0 < error(program, model, x) < 0.05


def test_integer_arithmetic_stays_integer():
    class Shifted(nn.Module):
        """As transformers builds an attention mask."""

        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(64, 64)

        def forward(self, x):
            return self.linear(x)[:, torch.arange(8) * 2 + 1]

    model, (x,) = Shifted().requires_grad_(False), rows(1, 1)
    assert 0 < error(bundler.export(model, samples=[(x,)], quantize="int8"), model, x) < 0.05


def test_an_embedding_with_small_values_keeps_them():
    torch.manual_seed(0)
    model, ids = nn.Embedding(99, 64).requires_grad_(False), torch.arange(9)[None]
    model.weight *= 0.002
    program = bundler.export(model, samples=[(ids,)], quantize="int8")
    assert 0 < error(program, model, ids) < 5 / 255  # one level, as a row spans about 5 sigma
