"""A probe moves a call's outputs as rounding would, and sees what the call computes in."""

import pytest
import torch
from torch import nn
from torch.ao import quantization

from mobile_runtime.worker.probe import Probe, nudged
from tests.support.hosts import needs_qnnpack

X = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), *middle, nn.Flatten(), nn.Linear(288, 50)).eval()


def statically_quantized():
    model = quantization.QuantWrapper(network())
    model.qconfig = quantization.get_default_qconfig("qnnpack")
    model = quantization.prepare(model.eval())
    model(X)
    return quantization.convert(model)


class HalfInside(nn.Module):
    def forward(self, x):
        return x.half().tanh().float()


def probed(model, x, seed=1):
    traced = torch.jit.trace(model, x, check_trace=False)
    with torch.no_grad():
        plain = traced(x)
        with Probe(seed) as probe:
            moved = traced(x)
    return ((moved - plain).norm() / plain.norm()).item(), probe.seen


@pytest.mark.parametrize(
    ("make", "seen", "least", "most"),
    [
        (network, ("float32",), 1e-7, 1e-5),
        (lambda: network(HalfInside()), ("float16", "float32"), 1e-5, 5e-3),
        (lambda: quantization.quantize_dynamic(network()), ("float32", "quantized"), 1e-4, 3e-2),
        (statically_quantized, ("float32", "quantized"), 1e-4, 3e-2),
    ],
)
@needs_qnnpack
def test_outputs_move_by_the_rounding_of_their_arithmetic(make, seen, least, most, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    distance, found = probed(make(), X)
    assert found == seen
    assert least < distance < most


@pytest.mark.parametrize(
    ("layer", "training", "seen"),
    [
        (nn.BatchNorm2d(8), True, ("batch norm", "float32")),
        (nn.BatchNorm2d(8), False, ("float32",)),
        (nn.InstanceNorm2d(8), True, ("float32",)),
        (nn.Dropout(), True, ("dropout", "float32")),
        (nn.Dropout(0), True, ("float32",)),
    ],
)
def test_training_mode_is_seen_where_it_changes_the_answer(layer, training, seen):
    assert probed(network(layer).train(training), X)[1] == seen


@needs_qnnpack
def test_a_quantized_lstm_counts_as_quantized(monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    model = torch.jit.script(quantization.quantize_dynamic(nn.Sequential(nn.LSTM(8, 8)))[0])
    with Probe(1) as probe:
        model.forward_tensor(X[0])
    assert "quantized" in probe.seen


def test_looking_up_half_weights_is_no_half_arithmetic():
    table = nn.Embedding(9, 4).half().requires_grad_(False)
    with Probe(1) as probe:
        table(torch.arange(9)).float().exp()
    assert probe.seen == ("float32",)


def test_masks_counts_and_exact_operators_do_not_move():
    def positions(x):
        return (1 - (x > 0).float().cumsum(-1)) * -1e9 + x * 3

    assert probed(positions, X)[0] == 0


def test_a_probe_leaves_inputs_threads_and_the_random_state_alone():
    model, x = network(), X.clone()
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    assert probed(model, x) == probed(model, x) != probed(model, x, seed=2)
    assert torch.equal(x, X)
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)


def test_nudging_moves_fractions_only_and_keeps_their_layout():
    x, mask = X.contiguous(memory_format=torch.channels_last), (X > 0).float()
    moved, same_mask, ids = nudged((x, mask, torch.arange(9)), 1, 1e-3)
    assert 1e-4 < (moved / x - 1).abs().max() < 1.01e-3
    assert moved.stride() == x.stride()
    assert torch.equal(same_mask, mask)
    assert torch.equal(ids, torch.arange(9))
