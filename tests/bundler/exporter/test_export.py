"""`bundler.export`, with torch's eager result as the reference."""

import copy
import dataclasses
import json
from typing import Optional

import pytest
import torch
from torch import nn

import bundler
import mobile_runtime
from bundler import InputSpec
from tests.support.commands import run
from tests.support.exports import (
    IMAGES,
    LABELLED,
    ROWS,
    Memory,
    Trainer,
    both_ways,
    close,
    parameters,
    shapes,
)
from tests.support.models import Counter, Net
from tests.support.saving import lite, reloaded
from tests.support.values import facts

pytestmark = pytest.mark.filterwarnings("error::bundler.BundleWarning")


@pytest.mark.slow
@both_ways
def test_several_methods_verify_at_two_sizes_and_the_module_stays(mode, ptl):
    net = Net().train()
    before = facts(net.state_dict())
    own = bundler.Sample((), {"image": torch.ones(2, 3, 4, 8)}, name="mine")
    exported = bundler.export(net, {"forward": [IMAGES], "embed": IMAGES}, [own], mode=mode)
    assert (net.training, facts(net.state_dict())) == (True, before)
    assert shapes(exported) == [[(1, 3, 32, 8)], [(5, 3, 64, 8)], [(2, 3, 4, 8)]]
    assert facts(exported.state_dict()) == before
    x = torch.randn(3, 3, 9, 8)
    close(lite(exported).run_method("embed", x), net.eval().embed(x))
    bundler.save(exported, ptl)
    assert mobile_runtime.verify(ptl).complete
    assert "spec image: float32[?,3,?,8]" in run("inspect", ptl).stdout
    (spec,) = json.loads(run("inspect", ptl, "--json").stdout)["methods"][1]["specs"]
    assert (spec["path"], spec["shape"]) == ("image", [None, 3, None, 8])


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 4)
        self.labels, self.version = ['a "cat"\n猫', "{dog}"], 3

    def encode(self, ids, bias: Optional[torch.Tensor] = None, scale: float = 2.0):  # noqa: UP045
        x = self.table(ids) * scale
        return x if bias is None else x + bias


@both_ways
def test_no_forward_integers_names_and_constants(mode):
    coder, ids = Coder(), InputSpec((1, (3, 7, 9)), torch.int64, "tokens", low=40, high=50)
    exported = bundler.export(coder, {"encode": [ids]}, constants=["labels", "version"], mode=mode)
    rows = exported.get_all_bundled_inputs_for_encode()
    assert [row[0].shape[1] for row in rows] == [3, 7, 9]
    assert all(40 <= row[0].min() <= row[0].max() < 50 for row in rows)
    assert parameters(exported, "encode")[0] == "tokens"
    close(exported.encode(tokens=rows[0][0]), coder.encode(rows[0][0]))
    device = lite(exported)
    assert (device.run_method("labels"), device.run_method("version")) == (coder.labels, 3)


def test_what_only_python_can_return_is_traced():
    @dataclasses.dataclass
    class Answer:
        score: torch.Tensor
        parts: list
        note: None = None

    exported = bundler.export(lambda x: Answer(x.sum(1), [x, (x + 1, 2)]), [ROWS])
    x = torch.randn(3, 4)
    expected = {"score": x.sum(1), "parts": [x, (x + 1, 2)], "note": None}
    assert facts(lite(exported)(x)) == facts(expected)


def double(x):
    return x * 2


@pytest.mark.slow
@both_ways
def test_functions_methods_wrappers_and_modules_without_parameters(mode):
    net, x = Net().eval(), torch.randn(2, 3, 8, 8)
    inner = nn.Sequential(nn.DataParallel(net), nn.ReLU())
    for given, expected in [
        (double, x * 2),
        (net.embed, net.embed(x)),
        (nn.DataParallel(net), net(x)),
        (inner, net(x).relu()),
        (nn.Tanh(), x.tanh()),
    ]:
        close(bundler.export(given, [IMAGES], mode=mode)(x), expected)


@both_ways
def test_strided_buffers_ties_and_state_survive(mode):
    class Odd(Counter):
        def __init__(self):
            super().__init__()
            self.register_buffer("gaps", torch.randn(4, 6).t()[::3])
            self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2)
            self.second.weight = self.first.weight

        def forward(self, x):
            return self.second(self.first(self.total.add_(x))) @ self.gaps

    odd = Odd()
    exported = reloaded(bundler.export(odd, [InputSpec((2,))], mode=mode))
    assert facts(exported.gaps) == facts(odd.gaps)
    assert exported.first.weight.data_ptr() == exported.second.weight.data_ptr()
    for _ in range(2):
        close(exported(torch.ones(2)), odd(torch.ones(2)))


@both_ways
def test_weights_can_be_stored_in_another_float_type(mode):
    layer, x = nn.Sequential(nn.Linear(4, 300), nn.LayerNorm(300)), torch.randn(2, 4)
    exported = bundler.export(layer, [ROWS], dtype=torch.float16, mode=mode)
    assert exported.state_dict()["0.weight"].dtype == torch.float16
    close(lite(exported)(x), layer.half().float()(x))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.reshape(int(x.shape[0]), 2, 2), "fails where the eager model does not"),
        (lambda x: x / len(x), "sizes that give Python another number"),
        (
            lambda x: x / x.T.contiguous().stride(0),
            r"other answers than the eager model.*forward\[0\].*output is off",
        ),
        (lambda x: x if x.sum() > -99 else -x, r"forward\['low'\]"),
    ],
)
def test_a_trace_that_baked_in_a_size_or_a_branch_is_caught(function, words):
    low = bundler.Sample((torch.full((1, 4), -50.0),), name="low")
    with pytest.raises(bundler.Error, match=f"(?s){words}.*A trace keeps"):
        bundler.export(function, [ROWS], [low])


@both_ways
def test_an_export_can_be_nested_trained_and_exported_again(mode, tmp_path):
    first = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    bundler.save(bundler.export(first, [ROWS], mode=mode), tmp_path / "first.pt")
    head, x = nn.Linear(4, 1), torch.randn(8, 4)
    tuned = nn.Sequential(torch.jit.load(tmp_path / "first.pt"), copy.deepcopy(head))
    reference = nn.Sequential(first, head)
    for model in (tuned, reference):
        model(x).square().mean().backward()
        torch.optim.SGD(model.parameters(), 0.5).step()
    again = bundler.export(tuned, [ROWS], mode=mode)
    close(again(x), reference(x))
    assert all(parameter.requires_grad and parameter.is_leaf for parameter in again.parameters())


def test_a_range_of_integers_is_stored_only_if_it_was_stated(ptl):
    def stored(*specs):
        sample = (torch.tensor([[7, 90]]),)
        model = bundler.export(nn.Embedding(99, 2), *specs, samples=[sample], mode="trace")
        bundler.save(model, ptl)
        (spec,) = json.loads(run("inspect", ptl, "--json").stdout)["methods"][0]["specs"]
        return spec["low"], spec["high"]

    assert stored() == (None, None)
    assert stored([InputSpec((1, 2), "int64", high=99)]) == (0, 99)


def test_a_hook_on_the_top_module_is_kept():
    def clamp(module, inputs: tuple[torch.Tensor], output: torch.Tensor):
        return output.clamp(-10, 10)

    model, x = nn.Sequential(nn.Linear(4, 4)), torch.randn(3, 4) * 1000
    model.register_forward_hook(clamp)
    close(lite(bundler.export(model, [ROWS]))(x), model(x))


def test_state_that_a_trace_would_lose_is_named():
    with pytest.raises(bundler.Error, match="assign assigns to seen"):
        bundler.export(Memory(), {"forward": ROWS, "assign": ROWS}, mode="trace")
    with pytest.raises(bundler.Error, match="count assigns to calls"):
        bundler.export(Memory(), {"count": ROWS}, mode="trace")


def test_weights_that_are_or_would_be_no_numbers():
    layer = nn.Linear(4, 4).requires_grad_(False)
    layer.weight[0, 0] = 1e6
    with pytest.raises(bundler.Error, match="weight has values beyond"):
        bundler.export(layer, [ROWS], dtype=torch.float16)
    layer.weight[0, 0] = torch.nan
    with pytest.warns(bundler.BundleWarning, match="output has 1 NaN among 4 values"):
        bundler.export(layer, [ROWS])


def test_freezing_keeps_methods_and_constants():
    net, x = Net().eval(), torch.randn(2, 3, 8, 8)
    frozen = bundler.export(net, {"embed": IMAGES}, constants={"version": "1.2"}, freeze=True)
    assert (list(frozen.parameters()), frozen.version()) == ([], "1.2")
    close(frozen.embed(x), net.embed(x))


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((Trainer(), [ROWS]), {}, "needs its input 'label'"),
        ((Trainer(), LABELLED), {"outputs": "logit"}, "Did you mean 'logits'"),
        ((Trainer(), {"par": LABELLED}), {}, "Did you mean 'pair'"),
        ((Coder(), [ROWS]), {}, "no method 'forward'"),
        ((nn.Linear(5, 5), [ROWS]), {}, r"eager model fails on forward\[0\]"),
        ((nn.Tanh(), [ROWS, ROWS]), {}, "no parameter to go to"),
        ((nn.Tanh(), [InputSpec((1,), name="a b")]), {}, "cannot name an argument"),
        ((nn.Tanh(), [ROWS]), {"constants": {"c": object()}}, "The constant c"),
        ((nn.Tanh(), [ROWS]), {"mode": "scirpt"}, "Did you mean 'script'"),
        ((nn.LazyLinear(3), [ROWS]), {}, "lazy weights"),
        ((nn.Tanh(), [ROWS], torch.ones(3, 4)), {}, "must be a list"),
        ((nn.Tanh(), [ROWS]), {"outputs": 0}, "only one output"),
        ((nn.Tanh, [ROWS]), {}, "takes a module"),
    ],
)
def test_mistakes_are_named(arguments, options, words):
    with pytest.raises(bundler.Error, match=words):
        bundler.export(*arguments, **options)


class Forking(nn.Module):
    def __init__(self, forked):
        super().__init__()
        self.forked, self.beside = forked, nn.Linear(4, 4)

    def forward(self, x):
        future = torch.jit.fork(self.forked, x)
        return self.beside(x) + torch.jit.wait(future)


def test_a_forked_submodule_is_traced_and_runs_in_line():
    net, x = Forking(Forking(nn.Linear(4, 4))), torch.randn(2, 4)
    with pytest.raises(bundler.Error, match="forward forks a module"):
        bundler.export(net, [InputSpec((2, 4))], mode="script")
    close(lite(bundler.export(net, [InputSpec((2, 4))]))(x), net(x))


def test_forked_functions_are_scripted_as_they_are():
    def doubled(x):
        futures = [torch.jit.fork(torch.add, row, row) for row in x]
        return torch.stack([torch.jit.wait(future) for future in futures])

    exported = bundler.export(doubled, [InputSpec((None, 4))], mode="script")
    close(reloaded(exported)(torch.ones(7, 4)), torch.full((7, 4), 2.0))


class SavesItself(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = 2

    @torch.jit.export
    def __getstate__(self):
        return self.factor, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[int, bool]):
        self.factor, self.training = state

    def forward(self, x):
        return x * self.factor


def test_a_module_that_only_torchscript_can_restore_must_be_scripted_first():
    net, x = nn.Sequential(SavesItself()), torch.ones(2)
    with pytest.raises(bundler.Error, match=r"SavesItself cannot be copied.*Script the model"):
        bundler.export(net, [InputSpec((2,))])
    close(lite(bundler.export(torch.jit.script(net), [InputSpec((2,))]))(x), x * 2)
