"""`diagnose` on small models. Each fault is put into the reference, so that one export serves."""

import copy
import csv
import functools
import io
import json
import subprocess

import pytest
import torch
from torch import nn
from torch.ao import quantization

import bundler
from bundler.reports.formats import render
from inflaters.errors import Error
from mobile_runtime.formats.executorch import DelegateGraph
from tests.support.commands import run
from tests.support.programs import Function, program

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inside")]
X = torch.randn(1, 3, 12, 12, generator=torch.Generator().manual_seed(1))
SAMPLES = [(X,)]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm, self.act = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()
        self.body = nn.Sequential(nn.Conv2d(8, 16, 3), nn.Sigmoid())
        self.scale, self.head = nn.LayerNorm(16), nn.Linear(16, 10)

    def forward(self, x):
        x = self.body(self.act(self.norm(self.stem(x))))
        return self.head(self.scale(x.mean((2, 3), keepdim=True).flatten(1)))


def net():
    torch.manual_seed(0)
    model = Net().eval().requires_grad_(False)
    model.norm.running_var.uniform_(0.1, 0.5)
    return model


def noisy(name):
    model = net()
    weight = model.get_submodule(name).weight
    weight += 0.3 * weight.abs().mean() * torch.randn(weight.shape)
    return model


@functools.cache
def lowered():
    sizes = {"dynamic_shapes": [{2: torch.export.Dim("height", min=8, max=20)}]}
    return program({"forward": (net(), (X,), sizes)}, xnnpack=True)


@pytest.fixture(params=["m.pte", "m.ptl"])
def path(request):
    model = lowered() if request.param == "m.pte" else torch.jit.trace(net(), X)
    bundler.save(model, request.param)
    return request.param


@pytest.fixture
def pte():
    bundler.save(bundler.bundle(lowered(), SAMPLES), "m.pte")
    return "m.pte"


def quantized(model, x, calibration):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as stock
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = stock.XNNPACKQuantizer()
    quantizer.set_global(stock.get_symmetric_quantization_config(is_per_channel=True))
    prepared = prepare_pt2e(torch.export.export(copy.deepcopy(model), (x,)).module(), quantizer)
    prepared(calibration)
    converted = convert_pt2e(prepared)
    converted.eval = lambda: converted
    return program({"forward": (converted, (x,))}, xnnpack=True)


def test_a_healthy_pair_has_no_suspects_and_nothing_is_changed(path, tmp_path):
    before, reference = (tmp_path / path).read_bytes(), net().train()
    found = bundler.diagnose(path, reference, SAMPLES)
    assert found.ok
    assert not found.suspects
    assert not found.notes
    assert found.output_error < 1e-5
    assert {"stem", "body.0", "scale", "head"} <= {layer.name for layer in found.layers}
    assert (tmp_path / path).read_bytes() == before
    assert reference.norm.training
    assert reference.norm.num_batches_tracked == 0
    assert not reference.stem._forward_hooks


@pytest.mark.parametrize("name", ["body.0", "scale"])  # inside XNNPACK, and a kernel
def test_other_weights_are_found_in_their_layer(path, name):
    reference = noisy(name)
    found = bundler.diagnose(path, reference, SAMPLES)
    (suspect,) = found.suspects
    assert (suspect.name, suspect.cause_kind) == (name, "different-weights")
    expected = float((net()(X) - reference(X)).norm() / reference(X).norm())
    assert found.output_error == pytest.approx(expected, rel=0.01)
    assert suspect.effect == pytest.approx(expected, rel=0.01)
    assert found.layers[-1].error > 1e-3 > found.layers[-1].own_error


def test_missing_and_extra_operators_are_named(pte):
    more, fewer = net(), net()
    more.head, fewer.body[1] = nn.Sequential(more.head, nn.Softmax(1)), nn.Identity()
    causes = [bundler.diagnose(pte, x).suspects[0].cause for x in (more, fewer)]
    assert causes[0] == "missing operator: only the reference has softmax (head.1)"
    assert causes[1] == "extra operator: only the model has sigmoid"
    unpaired = bundler.diagnose(pte, fewer).unpaired
    assert [(layer.operator, layer.side) for layer in unpaired] == [("sigmoid", "model")]


def test_references_may_be_files_factories_and_commits(pte, tmp_path):
    torch.export.save(torch.export.export(noisy("head"), (X,)), "good.pt2")
    bundler.save(torch.jit.trace(noisy("head"), X), "good.ptl")
    (tmp_path / "nets.py").write_text(
        f"from {__name__} import noisy\nbuild = lambda: noisy('head')"
    )
    for reference in ("good.pt2", "good.ptl", "nets.py:build"):
        said = run("diagnose", pte, "--against", reference, "--json", status=1).stdout
        assert [suspect["name"] for suspect in json.loads(said)["suspects"]] == ["head"]
    for words in ("init -q", "add m.pte", "-c user.name=a -c user.email=a@b.c commit -qm first"):
        subprocess.run(["git", *words.split()], check=True)
    assert "OK: 0 suspects" in run("diagnose", pte, "--against", "git:HEAD").stdout


def test_a_checkpoint_names_the_layers_of_two_files(pte, tmp_path):
    weights = net().head.weight.numpy()
    changed = lowered().buffer.replace(weights.tobytes(), (weights * 2).tobytes())
    (tmp_path / "new.pte").write_bytes(changed)
    torch.save({"state_dict": net().state_dict()}, "last.pt")
    assert bundler.diagnose("new.pte", pte).suspects[0].name == "linear#1"
    found = bundler.diagnose("new.pte", pte, names="last.pt")
    assert found.suspects[0].name == "head"
    assert {"stem", "sigmoid#1 after body.0"} <= {layer.name for layer in found.layers}


def test_an_outlier_channel_is_named_with_a_prediction():
    model = nn.Sequential(nn.Linear(32, 64), nn.Linear(64, 32), nn.Linear(32, 16)).eval()
    model.requires_grad_(False)[0].weight[5] *= 300
    model[1].weight[:, 5] = 0
    x = torch.randn(64, 32)
    found = bundler.diagnose(quantized(model, x, x), model, [(x,)])
    (suspect,) = found.suspects
    assert (suspect.name, suspect.dtype) == ("0", "int8")
    assert suspect.cause.startswith("outlier channel: channel 5 of its output")
    assert found.prediction.added_bytes == 3 * 32 * 64
    assert found.output_error > 0.3
    assert 0.005 < found.prediction.output_error < 0.05


def test_a_range_that_is_clipped_or_too_wide_shows():
    model, x = nn.Sequential(nn.Linear(32, 32, bias=False)).eval(), torch.randn(64, 32)
    bundler.save(quantized(model, x, x / 4), "m.pte")
    for reference in (model, None):
        found = bundler.diagnose("m.pte", reference, [(x,)])
        assert not found.ok
        assert found.suspects[0].cause_kind == "clipped-range"
    assert bundler.diagnose("m.pte", None, [(x / 8,)]).ok
    assert bundler.diagnose("m.pte", model, [(x / 400,)]).suspects[0].cause_kind == "wide-range"
    few, row = nn.Sequential(nn.Linear(8, 10, bias=False)).eval(), x[:1, :8].clone()
    bundler.save(quantized(few, row, row), "few.pte")
    (suspect,) = bundler.diagnose("few.pte", few, [(row / 100,)]).suspects
    assert suspect.cause_kind == "wide-range"


def test_a_model_that_was_calibrated_on_wrong_inputs_fails_on_the_references_samples(pte):
    wrong = quantized(net(), X, X / 20)
    bundler.save(bundler.bundle(wrong, [(X / 20,)]), "wrong.pte")
    assert bundler.diagnose("wrong.pte", pte, "wrong.pte").ok
    found = bundler.diagnose("wrong.pte", pte)
    assert (found.ok, found.call) == (False, "forward[0] of m.pte")
    assert found.suspects[0].cause_kind == "clipped-range"

    bundler.save(bundler.bundle(lowered(), [(X[:, :, :9].clone(),), (X / 20,)]), pte)
    found = bundler.diagnose("wrong.pte", pte)
    assert (found.ok, found.call) == (True, "forward[0]")
    assert found.notes == ["Skipped forward[0] of m.pte, as the model cannot run that input."]


def test_float16_overflow_is_found_where_it_starts():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8)).requires_grad_(False)
    model[0].weight *= 1000
    model[1].weight *= 1000
    x = torch.randn(4, 8)
    half = program({"forward": (copy.deepcopy(model).half(), (x.half(),))}, xnnpack=True)
    for reference, name in ((model, "1"), (None, "linear#2")):
        (suspect,) = bundler.diagnose(half, reference, [(x.half(),)]).suspects
        assert (suspect.name, suspect.cause_kind) == (name, "float16-overflow")


class Root(nn.Module):
    def forward(self, x):
        return (x - 1).sqrt() * 2


def test_nan_fails_even_if_the_reference_has_it_too():
    for reference in (None, Root()):
        found = bundler.diagnose(torch.jit.script(Root()), reference, [(torch.rand(9) * 2,)])
        assert [(x.operator, x.cause_kind) for x in found.suspects] == [("sqrt", "not-finite")]


class Summing(nn.Module):
    def __init__(self, most):
        super().__init__()
        self.most = most
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total.add_(x)
        return (self.total * 2).clamp(max=self.most) + 1


@pytest.mark.parametrize("kind", ["pte", "torchscript"])
def test_a_scenario_is_diagnosed_at_its_first_failing_call(kind):
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    x, passes = torch.ones(4), [InitializedMutableBufferPass(["total"])]
    model = Summing(5.0)
    model = (
        program({"forward": (model, (x,))}, passes=passes)
        if kind == "pte"
        else torch.jit.script(model)
    )
    calls = bundler.Scenario([bundler.Call("forward", (x,))] * 5, name="five")
    reference = Summing(99.0)
    found = bundler.diagnose(bundler.bundle(model, scenarios=[calls]), reference)
    assert found.call.endswith("call 3")  # 2, 4, and then 5 for 6
    assert found.output_error == pytest.approx(1 / 7)
    assert [suspect.operator for suspect in found.suspects] == ["relu"]
    assert not reference.total.any()


class Branching(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)).exp()


def test_layers_in_a_branch_are_listed_as_unpaired():
    x = torch.rand(4)
    bundler.save(program({"forward": (Branching(), (x,))}), "m.pte")
    found = bundler.diagnose("m.pte", "m.pte", [(x,), (-x,)])
    assert found.ok
    assert {layer.operator for layer in found.unpaired} == {"sin", "cos"}


def test_unpaired_layers_of_one_operator_share_a_row_in_the_terminal():
    def thrice(x):
        return torch.cond(x.sum() > 0, lambda y: y.sin().sin().sin(), torch.cos, (x * 2,)).exp()

    bundler.save(program({"forward": (Function(thrice), (torch.ones(4),))}), "m.pte")
    run("add", "m.pte", "-i", "ones:4", "-o", "m.pte")
    said = run("diagnose", "m.pte", "--against", "m.pte").stdout
    assert [line.split("  ")[0] for line in said.splitlines() if "sin#" in line] == [
        "sin#1 and 2 like it"
    ]


def test_weights_in_a_ptd_and_channels_last(tmp_path):
    x = X.contiguous(memory_format=torch.channels_last)
    made = program(
        {"forward": (nn.Sequential(*[*net().children()][:4]), (x,))},
        xnnpack=True,
        external_constants=True,
    )
    (tmp_path / "m.pte").write_bytes(made.buffer)
    made.write_tensor_data_to_file(str(tmp_path))
    assert bundler.diagnose("m.pte", "m.pte", [(x,)]).ok
    assert (
        bundler.diagnose("m.pte", nn.Sequential(*[*noisy("body.0").children()][:4]), [(x,)])
        .suspects[0]
        .name
        == "3.0"
    )


def test_quantized_torchscript_shows_a_clipped_range():
    model, x = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 8)).eval(), torch.randn(32, 16)
    wrapped = quantization.QuantWrapper(copy.deepcopy(model)).eval()
    wrapped.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    prepared = quantization.prepare(wrapped)
    prepared(x)
    converted = quantization.convert(prepared)
    converted.module[0].scale /= 5
    bundler.save(torch.jit.trace(converted, x), "m.ptl")
    for reference in (model, None):
        first = bundler.diagnose("m.ptl", reference, [(x,)]).suspects[0]
        assert (first.name, first.cause_kind) == ("module.0", "clipped-range")


def test_another_device_is_compared_with_local(path, runner):
    found = bundler.diagnose(path, samples=SAMPLES, device="native", runner=runner)
    assert found.ok
    assert found.against == f"{path} on local"
    assert len(found.layers) >= 6


def test_every_format_has_the_suspect_and_the_page_a_chart(pte):
    reference = noisy("head")
    reference._modules["<b>"] = reference._modules.pop("head")
    reference.__dict__["head"] = reference._modules["<b>"]
    found = bundler.diagnose(pte, reference)
    for kind in ("table", "json", "markdown", "junit", "github-annotations"):
        assert "different weights" in render(found, kind)
    page = render(found, "html")
    assert page.count("<circle") == len(found.layers)
    assert "&lt;b&gt;: own error" in page
    rows = list(csv.DictReader(io.StringIO(render(found, "csv"))))
    assert (rows[0]["row"], rows[0]["name"], rows[0]["result"]) == ("suspect", "<b>", "failed")
    assert bundler.diagnose(pte, reference, allow="suspect-layer").ok


def test_failures_of_compare_point_to_a_command_that_works():
    for name, model in (("old.ptl", net()), ("new.ptl", noisy("head"))):
        bundler.save(bundler.bundle(torch.jit.trace(model, X), SAMPLES), name)
    said = run(
        "compare",
        "old.ptl",
        "new.ptl",
        "--runs",
        1,
        "--processes",
        2,
        "--profile",
        "--check",
        "sqnr:60",
        status=1,
    )
    words = said.stdout.partition("`model-bundler ")[2].partition("`")[0].split()
    assert words == ["diagnose", "new.ptl", "--against", "old.ptl"]
    assert "different weights" in run(*words, status=1).stdout
    assert said.stdout.count("by operator") == 1
    assert "old calls" in said.stdout


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (nn.Linear(5, 5), "The reference failed in forward"),
        (nn.Identity(), "Name a reference that returns the same outputs"),
        ("absent.pte", "no such file"),
        (7, "The reference is int"),
    ],
)
def test_a_reference_that_does_not_fit_is_explained(pte, reference, words):
    with pytest.raises(Error, match=words):
        bundler.diagnose(pte, reference)


def test_size_lists_the_weights_inside_xnnpack(pte):
    size = bundler.size.measure(pte)
    assert size.delegate_weights["[16,3,3,8]:float32"] == 4 * 16 * 9 * 8
    assert sum(size.delegate_weights.values()) == size.parts["delegates/(weights)"]
    assert "    [10,16]:float32" in run("size", pte).stdout


class Outer(nn.Module):
    def forward(self, x):
        return (x[:, None] * x).sum()


def test_size_names_the_tensor_behind_a_large_plan():
    sizes = {"dynamic_shapes": [{0: torch.export.Dim("length", max=20_000)}]}
    bundler.save(program({"forward": (Outer(), (torch.ones(4),), sizes)}), "m.pte")
    said = run("size", "m.pte").stdout
    assert "1.6 GB in forward: float32[20000,20000] at most, result of aten::mul." in said


def test_a_delegate_that_cannot_be_read_is_one_layer(pte, monkeypatch):
    monkeypatch.setattr(DelegateGraph, "at", lambda *_: None)
    first = bundler.diagnose(pte, pte)
    operators = [layer.operator for layer in first.layers]
    assert first.ok
    assert operators == ["XnnpackBackend", "layer_norm", "XnnpackBackend"]
    assert bundler.diagnose(pte, noisy("head")).suspects[0].operator == "XnnpackBackend"


@pytest.mark.parametrize(("quantize", "dtype"), [("int8-dynamic", "int8"), ("int4", "int4")])
def test_dynamically_quantized_layers_are_measured(quantize, dtype):
    model, x = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 32)).eval(), torch.randn(8, 64)
    made = bundler.export(
        model, samples=[(x,)], quantize=quantize, check="sqnr:5", backend="xnnpack"
    )
    found = bundler.diagnose(made, model)
    assert found.ok
    assert [(layer.name, layer.dtype) for layer in found.layers] == [("0", dtype), ("1", dtype)]
    assert all(0.001 < layer.own_error < 0.2 for layer in found.layers)


def test_a_model_that_fails_its_own_check_never_passes_for_lack_of_a_suspect():
    bundler.save(bundler.bundle(lowered(), SAMPLES), "good.pte")
    bundler.save(program({"forward": (noisy("head"), (X,))}), "bad.pte")
    assert bundler.diagnose("good.pte", "good.pte").ok
    for against in ("bad.pte", None):
        found = bundler.diagnose("bad.pte", against, "good.pte")
        assert (found.ok, found.suspects) == (False, [])
        assert [reason.kind for reason in found.reasons] == ["wrong-answers"]


def test_positions_that_the_export_folded_are_no_missing_operator():
    class Placed(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.positions = nn.Linear(16, 16), nn.Embedding(8, 16)

        def forward(self, x):
            return self.first(x).relu() * 0.01 + self.positions(torch.arange(8)) + x

    torch.manual_seed(0)
    model, x = Placed().requires_grad_(False), torch.randn(8, 16)
    bundler.save(bundler.export(model, samples=[(x / 9,)], quantize="int8"), "int8.pte")
    causes = [x.cause for x in bundler.diagnose("int8.pte", model, [(x * 3,)]).suspects]
    assert "clipped range" in causes[0]
    assert not [cause for cause in causes if "embedding" in cause]


def test_verify_points_to_a_diagnosis_with_the_companion_that_it_was_given(inside):
    for name in ("old.ptl", "new.ptl"):
        bundler.save(torch.jit.script(nn.Sequential(nn.Linear(4, 4)).eval()), name)
    run("add", "old.ptl", "-i", "randn:1x4", "--companion", "-o", "samples.ptl")
    said = run("verify", "new.ptl", "--samples", "samples.ptl", status=1).stdout
    words = said.partition("`model-bundler ")[2].partition("`")[0].split()
    assert "different weights" in run(*words, "--against", "old.ptl", status=1).stdout
