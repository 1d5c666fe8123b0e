"""`bundler.export`, with torch's eager result as the reference."""

import copy
import dataclasses
import json
from typing import NamedTuple, Optional

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import bundler
import inflaters
import mobile_runtime
from bundler import InputSpec
from tests.support.commands import run
from tests.support.models import Counter, Net
from tests.support.programs import stock
from tests.support.saving import lite, reloaded
from tests.support.values import facts

IMAGES, ROWS = InputSpec((None, 3, None, 8)), InputSpec((-1, 4))
both_ways = pytest.mark.parametrize("mode", ["script", "trace"])
close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("error::bundler.BundleWarning")


def shapes(exported, method="forward"):
    rows = getattr(exported, f"get_all_bundled_inputs_for_{method}")()
    return [[tuple(x.shape) for x in row] for row in rows]


def parameters(exported, method="forward"):
    return [argument.name for argument in getattr(exported, method).schema.arguments[1:]]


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


@both_ways
def test_a_spec_goes_to_the_parameter_of_its_name(mode):
    class Three(nn.Module):
        def forward(self, x, a: Optional[torch.Tensor] = None, b: Optional[torch.Tensor] = None):  # noqa: UP045
            return x if b is None else x - b

    exported = bundler.export(Three(), [ROWS, InputSpec((4,), name="b")], mode=mode)
    close(exported(torch.ones(2, 4), torch.ones(4)), torch.zeros(2, 4))


class Nested(nn.Module):
    def forward(self, batch: dict[str, torch.Tensor], more: list[torch.Tensor], k: int):
        return {"z": batch["a"] * k, "m": batch["b"] + more[1], "a": more[0]}, [more[0] + 1]


@both_ways
def test_specs_nest_examples_serve_and_outputs_keep_their_order(mode):
    large = torch.randn(100, 100)
    exported = bundler.export(
        Nested(), [{"a": ROWS, "b": large}, [ROWS, torch.ones(1)], 3], mode=mode
    )
    arguments = exported.get_bundled_input_for_forward(1)
    assert arguments[1][1].tolist() == [1]
    assert exported._bundled_inputs_deflated_forward.numel() < 4000
    assert facts(lite(exported)(*arguments)) == facts(Nested()(*arguments))
    if mode == "trace":
        with pytest.raises(torch.jit.Error, match="traced with k fixed"):
            exported(*arguments[:2], 4)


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


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight.triu() + weight.triu(1).t()


NORMS = {
    "weight norm": parametrizations.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "orthogonal": parametrizations.orthogonal,
    "own": lambda layer: parametrize.register_parametrization(layer, "weight", Symmetric()),
    "weight norm hook": nn.utils.weight_norm,
    "spectral norm hook": nn.utils.spectral_norm,
    "pruning hook": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
}


@pytest.mark.parametrize("name", NORMS)
def test_parametrizations_are_folded_without_advancing_them(name):
    model, x = nn.Sequential(NORMS[name](nn.Linear(4, 4))), torch.randn(2, 4)
    model(x).sum().backward()
    torch.optim.SGD(model.parameters(), 0.5).step()  # so that another iteration would show
    before = copy.deepcopy(model.state_dict())
    exported = bundler.export(model, [ROWS], mode="script")
    assert facts(model.state_dict()) == facts(before)
    assert sorted(exported.state_dict()) == ["0.bias", "0.weight"]
    assert torch.equal(exported(x), model.eval()(x))


@both_ways
def test_a_normed_lstm(mode):
    lstm, x = nn.utils.weight_norm(nn.LSTM(4, 3), "weight_hh_l0"), torch.randn(7, 2, 4)

    class Last(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = lstm

        def forward(self, x):
            return self.lstm(x)[0]

    close(bundler.export(Last(), [InputSpec((None, 2, 4))], mode=mode)(x), lstm(x)[0])


def test_a_norm_applied_twice_is_reported():
    layer = parametrizations.spectral_norm(parametrizations.spectral_norm(nn.Linear(4, 4)))
    with pytest.warns(bundler.BundleWarning, match="0.weight is normalised 2 times"):
        bundler.export(nn.Sequential(layer), [ROWS])


class Scores(NamedTuple):
    logits: torch.Tensor
    loss: torch.Tensor


class Trainer(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
        self.critic = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.ReLU(inplace=True))
        self.register_buffer("weights", torch.rand(3))

    def loss(self, logits, label):
        return nn.functional.mse_loss(self.critic(logits) * self.weights, label)

    def forward(self, x, label):
        assert x.size(1) == 4, "four, please"
        logits = self.body(x)
        return {"loss": self.loss(logits, label), "logits": logits, "best": logits.argmax(1)}

    def pair(self, x, label):
        logits = self.body(x)
        return Scores(logits, self.loss(logits, label))

    def optional(self, x, label: Optional[torch.Tensor] = None):  # noqa: UP045
        result = {"logits": self.body(x)}
        if label is not None:
            result["loss"] = self.loss(result["logits"], label)
        return result


LABELLED = [ROWS, InputSpec((None, 3))]


@both_ways
@pytest.mark.parametrize("method", ["forward", "pair", "optional"])
def test_choosing_outputs_prunes_the_loss_its_label_and_its_weights(mode, method):
    model, x = Trainer().eval(), torch.randn(3, 4)
    exported = bundler.export(model, {method: LABELLED}, outputs="logits", mode=mode)
    assert parameters(exported, method) == ["x"]
    assert {key.partition(".")[0] for key in exported.state_dict()} == {"body"}
    close(lite(exported).run_method(method, x), model.body(x))


@both_ways
def test_pruning_is_a_choice_and_a_needed_input_stays(mode):
    model, x = Trainer().eval(), torch.randn(3, 4)
    whole = bundler.export(model, LABELLED, outputs=["best", "logits"], prune=False, mode=mode)
    assert (parameters(whole), list(whole.state_dict())) == (
        ["x", "label"],
        list(model.state_dict()),
    )
    assert list(whole(x, x[:, :3])) == ["best", "logits"]
    with pytest.raises(bundler.Error, match="cannot do without its input 'label'"):
        bundler.export(model, LABELLED, outputs=["loss"], drop=["label"], mode=mode)


def test_pruning_keeps_the_checks_on_what_stays():
    exported = bundler.export(Trainer(), LABELLED, outputs="logits")
    with pytest.raises(torch.jit.Error, match="four, please"):
        exported(torch.ones(2, 5))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.reshape(int(x.shape[0]), 2, 2), "fails where the eager model does not"),
        (lambda x: x / len(x), r"forward\[0\], the eager model's output is off"),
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


def test_a_hook_on_the_top_module_is_kept():
    def clamp(module, inputs: tuple[torch.Tensor], output: torch.Tensor):
        return output.clamp(-10, 10)

    model, x = nn.Sequential(nn.Linear(4, 4)), torch.randn(3, 4) * 1000
    model.register_forward_hook(clamp)
    close(lite(bundler.export(model, [ROWS]))(x), model(x))


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.own = nn.Parameter(torch.zeros(4), requires_grad=False)
        self.register_buffer("seen", torch.zeros(4))
        self.calls = 0

    def forward(self, x):
        return x + self.own + self.seen

    def write(self, x):
        self.own[:2].copy_(x[0, :2])
        return x

    def assign(self, x):
        self.seen = x.mean(0)
        return x

    def count(self, x):
        self.calls += 1
        return x

    def learn(self, x, label):
        result, losses = x + self.seen, []
        self.seen.add_(1)
        losses.append(nn.functional.mse_loss(result, label))
        return result, torch.stack(losses)


@both_ways
def test_state_is_not_lost_to_a_dtype_or_to_pruning(mode):
    model, x = Memory(), torch.randn(3, 4)
    specs = {"forward": ROWS, "write": ROWS, "learn": [ROWS, ROWS]}
    exported = bundler.export(model, specs, outputs={"learn": 0}, dtype="float16", mode=mode)
    exported.write(x), exported.learn(x), model.write(x), model.learn(x, x)
    close(exported(x), model(x))


def test_state_that_a_trace_would_lose_is_named():
    with pytest.raises(bundler.Error, match="assign assigns to seen"):
        bundler.export(Memory(), {"forward": ROWS, "assign": ROWS}, mode="trace")
    with pytest.warns(bundler.BundleWarning, match="count assigns to calls"):
        bundler.export(Memory(), {"count": ROWS}, mode="trace")


def test_weights_that_are_or_would_be_no_numbers():
    layer = nn.Linear(4, 4).requires_grad_(False)
    layer.weight[0, 0] = 1e6
    with pytest.raises(bundler.Error, match="weight has values beyond"):
        bundler.export(layer, [ROWS], dtype=torch.float16)
    layer.weight[0, 0] = torch.nan
    with pytest.warns(bundler.BundleWarning, match="answers with NaN"):
        bundler.export(layer, [ROWS])


def test_freezing_keeps_methods_and_constants():
    net, x = Net().eval(), torch.randn(2, 3, 8, 8)
    frozen = bundler.export(net, {"embed": IMAGES}, constants={"version": "1.2"}, freeze=True)
    assert (list(frozen.parameters()), frozen.version()) == ([], "1.2")
    close(frozen.embed(x), net.embed(x))


@pytest.mark.parametrize(
    "spec",
    [
        InputSpec((None, 4), name="other"),
        InputSpec((None, 4), torch.float64),
        InputSpec((None, 1, 4)),
        InputSpec((None, 5)),
        InputSpec((None, None)),
    ],
)
def test_a_later_spec_that_conflicts_is_refused(spec):
    exported = bundler.export(nn.Tanh(), [ROWS])
    with pytest.raises(bundler.Error, match=r"exported with the spec input: float32\[\?,4\]"):
        bundler.export(exported, [spec])
    assert shapes(bundler.export(exported, [InputSpec((2, 4))])) == [[(2, 4)]]


def test_a_later_sample_that_conflicts_is_refused(ptl):
    exported = bundler.export(nn.Tanh(), [ROWS])
    for value in (torch.ones(1, 5), torch.ones(4), inflaters.ones(1, 4, dtype="float64")):
        with pytest.raises(
            bundler.Error, match=r"\.input is .*, but its input spec is float32\[\?,4\]"
        ):
            bundler.bundle(exported, [(value,)])
        with pytest.raises(bundler.Error, match="but its input spec is"):
            bundler.export(nn.Tanh(), [ROWS], [(value,)])
    bundler.save(bundler.bundle(exported, [(torch.ones(9, 4),)]), ptl)
    assert "but its input spec is" in run("add", ptl, "-i", "ones:1x5", "-o", ptl, status=2).stderr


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


def test_executorch_gets_the_same_pruning_sizes_and_constants(tmp_path):
    model, x = Trainer().eval(), torch.randn(3, 4)
    parametrizations.spectral_norm(model.body[0]).eval()
    specs = {"forward": LABELLED, "loss": [LABELLED[1]] * 2}
    exported = bundler.export(
        model, specs, outputs="logits", constants={"version": 3}, mode="executorch"
    )
    close(stock(exported.buffer, "forward", x), [model.body(x)])
    assert stock(exported.buffer, "version") == [3]
    with pytest.raises(bundler.Error, match=r"\.x is"):
        bundler.bundle(exported, [(torch.ones(1, 3),)])
    alone = bundler.export(model, LABELLED, outputs="logits", mode="executorch")
    assert model.weights.numpy().tobytes() not in alone.buffer
    assert model.critic[0].weight.detach().numpy().tobytes() not in alone.buffer


FACTORY = """
import torch
def build():
    print("building")
    return torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 2))
def broken():
    return 1 / 0
"""


@pytest.mark.parametrize("suffix", [".ptl", ".pt", ".pte"])
def test_the_command_ends_in_a_verified_file(suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_nets.py").write_text(FACTORY)
    trained = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 2))
    torch.save({"model": nn.DataParallel(trained).state_dict()}, "last.pt")
    flags = ("--weights", "last.pt", "-i", "ids=Nx6,high=9", "-o", f"m{suffix}")
    report = json.loads(run("export", "my_nets:build", *flags, "--json").stdout)
    assert report["methods"][0]["signature"] == "forward(ids: Tensor)"
    ids = torch.randint(9, (2, 6))
    if suffix == ".pte":
        close(stock((tmp_path / "m.pte").read_bytes(), "forward", ids)[0], trained(ids))
    else:
        close(torch.jit.load(f"m{suffix}")(ids), trained(ids))
    assert "my_nets.py, line 7" in run("export", "my_nets:broken", *flags, status=2).stderr
    assert "Check its name" in run("export", "my_nets:biuld", *flags, status=2).stderr
