"""Recording sets tolerances by what a sample computes in, and tells of what makes a check weak."""

import math
import warnings
from dataclasses import replace

import pytest
import torch
from torch import nn

import bundler
import inflaters
from inflaters.errors import CheckError, InvalidValueError
from mobile_runtime.api.record import record_outputs
from mobile_runtime.checks.judge import judge_leaves
from mobile_runtime.formats.table import open_model
from mobile_runtime.host.executors import InProcess
from mobile_runtime.host.jobs import Job, Subject
from mobile_runtime.manifest.model import CheckOptions
from mobile_runtime.wire.leaves import output_leaves
from tests.support.models import Identity, defined, script
from tests.support.programs import program
from tests.support.saving import manifest_of

X = torch.randn(4, 16, generator=torch.Generator().manual_seed(1))


def bundled(model, samples=((X,),), **options):
    """Return the first sample's expectation, and the notes of recording."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", bundler.BundleWarning)
        manifest = manifest_of(bundler.bundle(model, list(samples), **options))
    said = [str(note.message) for note in notes if note.category is bundler.BundleWarning]
    return manifest.methods[0].samples[0].expectation, " ".join(said)


class Coarse(nn.Module):
    def __init__(self, weight=torch.float32, inside=torch.float32, unused=torch.float32):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(16, dtype=weight))
        self.register_buffer("unused", torch.zeros(3, dtype=unused))
        self.inside = inside

    def forward(self, x):
        return (x.to(self.weight.dtype) * self.weight).to(self.inside).tanh().float()


ARITHMETIC = [
    ({}, 1e-4),
    ({"unused": torch.bfloat16}, 1e-4),
    ({"inside": torch.float16}, 5e-3),
    ({"weight": torch.bfloat16}, 4e-2),
]


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(("dtypes", "rtol"), ARITHMETIC)
def test_the_tolerance_follows_what_the_sample_computes_in(dtypes, rtol, freeze):
    model = torch.jit.trace(Coarse(**dtypes).eval(), X)
    expectation, notes = bundled(torch.jit.freeze(model) if freeze else model)
    assert expectation.outputs[0].rtol == rtol
    assert notes == ""


def test_each_sample_has_the_tolerance_of_its_own_branch():
    model = defined(
        "def forward(self, x, rough: bool):\n  return x.half().sin().float() if rough else x\n"
    )
    samples = manifest_of(bundler.bundle(model, [(X, True), (X, False)])).methods[0].samples
    assert [sample.expectation.outputs[0].rtol for sample in samples] == [5e-3, 1e-4]


@pytest.mark.parametrize(("dtypes", "rtol"), ARITHMETIC)
def test_the_file_tells_the_same_where_no_probe_can_watch(dtypes, rtol, ptl):
    traced = torch.jit.trace(Coarse(**dtypes).eval(), X)
    bundler.save(bundler.bundle(traced, [(X.half().float(),)], expect=None), ptl)
    with open_model(ptl) as model:
        coarse = model.precision.of_method("forward") & {"float16", "bfloat16"}
    assert coarse == {1e-4: set(), 5e-3: {"float16"}, 4e-2: {"bfloat16"}}[rtol]


def test_an_output_that_is_zero_but_for_rounding_passes_with_other_threads():
    model = defined("def forward(self, x):\n  return (x - x.mean()).mean()\n")
    x = inflaters.randn(300_000, seed=2)
    expectation, notes = bundled(model, [(x,)])
    values = bundler.bundle(script(Identity()), [(x,)], expect=None).get_all_bundled_inputs()[0][0]
    for other_order in (values.flip(0), values.roll(12345)):
        assert judge_leaves(expectation, output_leaves(model(other_order))).status == "ok"
    assert not judge_leaves(expectation, output_leaves(torch.tensor(1e-5))).passes
    assert notes == ""


@pytest.mark.parametrize(
    ("layer", "words"), [(nn.BatchNorm1d(16), "batch norm"), (nn.Dropout(), "dropout")]
)
def test_training_mode_is_read_from_the_graph_and_not_from_the_flag(layer, words, ptl):
    in_training = torch.jit.trace(layer.train(), X, check_trace=False).eval()
    with pytest.raises(CheckError, match=f"runs {words} in training mode"):
        bundled(in_training)
    evaluating = torch.jit.trace(layer.eval(), X).train()
    assert "training" not in bundled(evaluating)[1]
    for traced, expected in ((in_training, True), (evaluating, False)):
        bundler.save(traced, ptl)
        with open_model(ptl) as model:
            assert (words in model.precision.of_method("forward")) == expected


def test_a_model_of_nan_is_refused():
    model = defined("def forward(self, x):\n  return (x - x) / (x - x)\n")
    with pytest.raises(CheckError, match="nothing but NaN"):
        bundler.bundle(model, [(X,)])


def test_like_notes_are_given_once():
    model = defined("def forward(self, x):\n  return x.sqrt()\n")
    notes = bundled(model, [(X,), (X + 1,), (X.abs(),)])[1]
    assert notes == f"For forward[0] and 1 more, output has {(X < 0).sum()} NaN among 64 values."


def test_one_output_for_different_samples_is_noted():
    model = defined("def forward(self, x):\n  return x.clamp(9, 9)\n")
    assert "the same output for 2 different samples" in bundled(model, [(X,), (X + 1,)])[1]
    assert bundled(model, [(X,), (X,)])[1] == ""
    assert bundled(script(Identity()), [(X,), (X + 1,)])[1] == ""


def test_a_random_method_must_give_finite_values_of_a_like_range():
    model = defined("def forward(self, x):\n  return x + torch.randn_like(x), torch.randn(1)\n")
    expectation, _ = bundled(model)

    def status(first, second):
        return judge_leaves(expectation, output_leaves((first, torch.tensor([second])))).status

    draws = (model(X) for _ in range(200))
    assert {status(first, second.item()) for first, second in draws} == {"shapes only"}
    for wrong in ((X * 0, 1.0), (X * 50, 1.0), (X * math.nan, 1.0), (X, math.inf), (X, 1e6)):
        assert status(*wrong) == "wrong output"


def test_a_file_states_the_lowest_format_that_can_read_it():
    def version(sample, **options):
        return manifest_of(bundler.bundle(script(Identity()), [(sample,)], **options)).version

    assert version(X, expect=None, rtol=0.1) == 1
    assert version(torch.arange(5)) == 1
    assert version(X) == 2


def recorded_against(ptl, expected, *checks):
    bundler.save(bundler.bundle(script(Identity()), [(X.half(),)], expect=None), ptl)
    key = "forward", 0
    with open_model(ptl) as model:
        manifest = model.bundle.manifest
        sample = replace(manifest.samples()[key], check_options=CheckOptions(checks=checks))
        job = Job((Subject(model, model, manifest.with_samples({key: sample}), [key]),))
        recorded = record_outputs(InProcess(), job, {key: output_leaves(expected)}).manifest
    return recorded.samples()[key].expectation


def test_outputs_from_elsewhere_are_stored_if_the_model_passes_for_them(ptl):
    expectation = recorded_against(ptl, X * 1.02, "sqnr:30")
    metrics = judge_leaves(expectation, output_leaves(X.half())).metrics
    assert metrics["sqnr_db"] == pytest.approx(-20 * math.log10(0.02 / 1.02), abs=0.2)
    assert recorded_against(ptl, X).outputs[0].dtype == "float16"
    with pytest.raises(CheckError, match=r"forward\[0\] does not give the expected.*off by 2%;"):
        recorded_against(ptl, X * 1.02)
    with pytest.raises(CheckError, match="expected float16"):
        recorded_against(ptl, X[:2], "top1")
    with pytest.raises(InvalidValueError, match=r"Sample forward\[0\]: The check topk:16 fits no"):
        recorded_against(ptl, X, "topk:16")


class Training(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, training=True)


@pytest.mark.slow
def test_each_method_of_a_program_has_its_own_arithmetic(tmp_path):
    modules = {
        "forward": Coarse(unused=torch.bfloat16),
        "rough": Coarse(inside=torch.float16),
        "training": Training(),
    }
    path = tmp_path / "model.pte"
    bundler.save(program({name: (module, (X,)) for name, module in modules.items()}), path)
    with open_model(path) as model:
        found = {name: model.precision.of_method(name) - {"float32", "bool"} for name in modules}
    assert found == {"forward": set(), "rough": {"float16"}, "training": {"dropout"}}
