"""An export that would be wrong on some later call is refused, or raises on that call."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import bundler
import inflaters
import mobile_runtime
from bundler import InputSpec
from bundler.lowering.xnnpack import lower
from tests.support.exports import close
from tests.support.saving import lite

pytestmark = pytest.mark.filterwarnings("error::bundler.BundleWarning")


class Window(nn.Module):
    def forward(self, frames):
        if frames.shape[1] > 128:
            frames = frames[:, -128:] * 2
        return frames.mean(1)


@pytest.mark.parametrize("outputs", [None, 0])
def test_a_trace_raises_on_the_branch_that_it_did_not_take(outputs):
    class Pair(Window):
        def forward(self, frames):
            return super().forward(frames), frames

    exported = bundler.export(Pair(), [InputSpec((1, None, 2))], mode="trace", outputs=outputs)
    x = torch.rand(1, 128, 2)
    close(lite(exported)(x)[0].flatten(), x.mean(1).flatten())
    with pytest.raises(torch.jit.Error, match="take the other branch in forward, line"):
        lite(exported)(torch.rand(1, 129, 2))


@pytest.mark.parametrize(
    "length",
    [
        lambda x: int(x.shape[0]),
        len,
        lambda x: float(x.size(0)),
        lambda x: len(range(x.size(0))),
        lambda x: math.ceil(x.numel() / 2),
        lambda x: np.array(x.size(0)),
    ],
)
def test_a_free_size_that_python_reads_as_a_number_is_refused(length):
    def window(x):
        return x * 2 if length(x) > 128 else x + 0

    with pytest.raises(bundler.Error, match=r"sizes that give Python another number in .*, line"):
        bundler.export(window, [InputSpec((None, 2))], mode="trace")


def test_a_fixed_size_may_be_read_as_a_number():
    exported = bundler.export(
        lambda x: x / math.sqrt(x.size(1)) / len(x.T), [InputSpec((None, 4))], mode="trace"
    )
    assert lite(exported)(torch.full((9, 4), 8.0)).tolist() == [[1] * 4] * 9


@pytest.mark.parametrize(
    "is_raw",
    [
        lambda x: x.max() > 100,
        lambda x: (x > 100).any().item(),
        lambda x: 255 in x,
        lambda x: not torch.equal(x, x.clamp(max=100)),
        lambda x: not x.allclose(x.clamp(max=100), atol=1),
    ],
)
def test_a_trace_raises_on_values_that_take_the_other_branch(is_raw):
    exported = bundler.export(
        lambda x: x / 255 if is_raw(x) else x + 0, [InputSpec((3,))], mode="trace"
    )
    assert lite(exported)(torch.ones(3)).tolist() == [1, 1, 1]
    with pytest.raises(torch.jit.Error, match="values that take the other branch"):
        lite(exported)(torch.full((3,), 255.0))


@pytest.mark.parametrize(
    "peak", [lambda x: x.max().item(), lambda x: max(x.tolist()), lambda x: float(x.numpy().max())]
)
def test_values_that_python_reads_as_numbers_are_refused(peak):
    with pytest.raises(bundler.Error, match="turns values from its input into Python numbers"):
        bundler.export(lambda x: x / peak(x), [InputSpec((3,))], mode="trace")


def test_a_trace_raises_when_its_state_takes_the_other_branch():
    class WarmUp(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

        def forward(self, x):
            self.calls.add_(1)
            return x * 0 if int(self.calls > 5) == 0 else x

    exported = lite(bundler.export(WarmUp(), [InputSpec((3,))], mode="trace"))
    assert [exported(torch.ones(3)).sum() for _ in range(5)] == [0] * 5
    with pytest.raises(torch.jit.Error, match="values that give Python another number"):
        exported(torch.ones(3))


def test_a_branch_on_a_pruned_input_does_not_keep_it():
    def scored(x, labels):
        return x * 2, (x - labels).sum() if labels.max().item() < 99 and labels.any() else x

    exported = bundler.export(scored, [InputSpec((None,))] * 2, mode="trace", outputs=0)
    assert exported(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.slow
def test_a_program_that_fixed_a_branch_names_the_stage_and_the_argument():
    with pytest.raises(bundler.Error, match=r"(?s)torch.export made.*frames.* > 128"):
        bundler.export(Window(), [InputSpec((1, (4, 200), 2))], mode="executorch")


class Difference(nn.Module):
    def __init__(self):
        super().__init__()
        self.previous = torch.zeros(3)

    def forward(self, x):
        change, self.previous = x - self.previous, x
        return change


@pytest.mark.parametrize("mode", ["trace", "executorch"])
def test_state_in_an_attribute_is_refused(mode):
    with pytest.raises(bundler.Error, match="forward assigns to previous"):
        bundler.export(Difference(), [InputSpec((3,))], mode=mode)


def test_a_cache_or_a_copy_of_the_result_is_no_state():
    class Cached(nn.Module):
        table = None

        def forward(self, x):
            self.table = torch.arange(3.0) if self.table is None else self.table
            self.last = x + self.table
            return self.last

    exported = bundler.export(Cached(), [InputSpec((3,))], mode="trace")
    assert exported(torch.ones(3)).tolist() == [1, 2, 3]


def test_state_that_only_a_second_call_shows_is_refused():
    class History(nn.Module):
        def __init__(self):
            super().__init__()
            self.seen = {"calls": 0}

        def forward(self, x):
            self.seen["calls"] += 1
            return x * self.seen["calls"]

    with pytest.raises(bundler.Error, match="called a second time"):
        bundler.export(History(), [InputSpec((3,))], mode="trace")


def test_a_free_size_of_a_program_needs_a_bound():
    with pytest.raises(bundler.Error, match=r"Size 1 of input is free.*1\.\.256"):
        bundler.export(nn.Tanh(), [InputSpec((1, None))], mode="executorch")


def test_the_values_of_an_example_do_not_ship(ptl):
    ids = torch.tensor([list(b"a private sentence")])
    bundler.save(bundler.export(nn.Embedding(256, 2), [ids]), ptl)
    (stored,) = mobile_runtime.load(ptl).inputs("forward", 0)
    assert stored.shape == ids.shape
    assert not set(stored.flatten().tolist()) & set(ids.flatten().tolist())


def test_the_eager_model_gets_the_decoded_image():
    ramp = torch.arange(32 * 32 * 3).reshape(1, 3, 32, 32).mul(0.37).sin()
    exported = bundler.export(nn.Conv2d(3, 2, 3), samples=[(inflaters.image(ramp, 25),)])
    assert not torch.allclose(exported.get_bundled_input_for_forward(0)[0], ramp, atol=1e-3)


@pytest.mark.slow
def test_a_failure_of_torch_export_names_the_layer_or_the_argument():
    class Gate(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(bundler.Error, match=r"torch.export cannot export forward, in 1 \(Gate\)"):
        bundler.export(nn.Sequential(nn.Tanh(), Gate()), [InputSpec((3,))], mode="executorch")

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.memory = nn.LSTM(4, 6, batch_first=True)

        def forward(self, frames):
            return self.memory(frames)[0]

    with pytest.raises(bundler.Error, match=r"size 1 of frames.*memory \(LSTM\)"):
        bundler.export(Tagger(), [InputSpec((1, (3, 5), 4))], mode="executorch")


@pytest.mark.slow
def test_an_answer_that_lowering_changes_names_the_stage():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(1000, 64), nn.GELU()), torch.randn(1, 1000)
    with pytest.raises(bundler.Error, match="the fault is in lowering or in the runtime"):
        bundler.export(model, samples=[(x,)], mode="executorch", rtol=1e-12, atol=0)


def test_outputs_of_the_image_before_its_loss_are_explained():
    ramp, model = torch.arange(3072).reshape(1, 3, 32, 32).mul(0.37).sin(), nn.Conv2d(3, 2, 3)
    sample = bundler.Sample((inflaters.image(ramp, 25),), expected=model(ramp))
    with pytest.raises(bundler.Error, match="stored with lossy compression"):
        bundler.bundle(bundler.export(model, [ramp]), [sample])


@pytest.mark.slow
def test_a_layer_that_lowering_breaks_is_named(monkeypatch):
    def careless(*args, **kwargs):
        program, weight = lower(*args, **kwargs), model[2].weight.detach().numpy()
        return replace(
            program, buffer=program.buffer.replace(weight.tobytes(), (-weight).tobytes())
        )

    torch.manual_seed(0)
    model = nn.Sequential(*(x for _ in range(3) for x in (nn.Linear(16, 16), nn.Sigmoid())))
    monkeypatch.setattr("bundler.exporter.programs.lower", careless)
    with pytest.raises(bundler.Error, match=r"lowering or in the runtime. It arises in 2 \(linear"):
        bundler.export(model, samples=[(torch.randn(1, 16),)], mode="executorch")


@pytest.mark.slow
def test_nan_that_only_the_export_gives_is_not_blamed_on_the_weights():
    with pytest.raises(bundler.Error, match=r"(?s)only the export gives NaN.*Quantizing .* fp16"):
        bundler.export(nn.Softmax(0), samples=[(torch.full((4,), 1e6),)], quantize="fp16")
