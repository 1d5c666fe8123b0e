"""A model of NaN, or in training mode, is refused by recording and found in an ordinary trial."""

import contextlib
import math
import sys

import pytest
import torch
from torch import nn

import bundler
import mobile_runtime
from inflaters.errors import ModelError
from mobile_runtime.api.record import SampleFailedError, record_outputs
from mobile_runtime.checks.faults import fault_reasons
from mobile_runtime.checks.trials import judge
from mobile_runtime.formats.table import open_model
from mobile_runtime.host.executors import InProcess
from mobile_runtime.host.jobs import Job, Subject
from mobile_runtime.verdicts import VerdictError
from tests.support.archives import zip_without_source
from tests.support.models import defined
from tests.support.programs import program

X = torch.randn(4, 16, generator=torch.Generator().manual_seed(1))


@contextlib.contextmanager
def job_for(model, path, samples=((X,),)):
    bundler.save(
        bundler.bundle(model, samples if isinstance(samples, dict) else list(samples), expect=None),
        path,
    )
    with open_model(path) as info:
        yield Job((Subject.of(info),)).running(info.bundle.manifest.runnable())


def kinds(model, path, samples=((X,),)):
    """Return the kinds of fault that recording refuses, and those that an ordinary run shows."""
    with job_for(model, path, samples) as job:
        (subject,) = job.subjects
        try:
            refused = record_outputs(InProcess(), job).reasons
        except VerdictError as error:
            refused = error.verdict.failures
        with InProcess().run(job) as reply:
            found = [
                x
                for one in reply.trials
                for x in fault_reasons(subject.model, subject.manifest, one)
            ]
    return [x.kind for x in refused], [x.kind for x in found]


class Optional(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.drop = nn.BatchNorm1d(16), nn.Dropout()

    def forward(self, x, norm: bool, drop: bool):
        x = self.norm(x) if norm else x
        return self.drop(x) if drop else x

    @torch.jit.export
    def plain(self, x):
        return x + torch.randn_like(x)


class Recurrent(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.lstm = nn.LSTM(16, 4, layers)
        self.lstm.dropout = 0.5

    def forward(self, x):
        return self.lstm(x.unsqueeze(1))[0]


LAYERS = {
    "batch norm": (lambda: nn.Sequential(nn.Linear(16, 4), nn.BatchNorm1d(4)), True),
    "dropout": (lambda: nn.Sequential(nn.Linear(16, 64), nn.Dropout()), True),
    "alpha dropout": (nn.AlphaDropout, True),
    "between recurrent layers": (lambda: Recurrent(2), True),
    "after no recurrent layer": (lambda: Recurrent(1), False),
    "dropout of nothing": (lambda: nn.Dropout(0.0), False),
    "no running statistics": (lambda: nn.BatchNorm1d(16, track_running_stats=False), False),
    "neither layer": (lambda: nn.Linear(16, 4), False),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_training_mode_is_a_fault_where_it_changes_the_answers(name, traced, training, ptl):
    make, matters = LAYERS[name]
    module = make().train(training)
    model = torch.jit.trace(module, X, check_trace=False) if traced else torch.jit.script(module)
    if traced:
        model.train(not training)  # a trace keeps the mode in which it was made
    wanted = ["training-mode"] if training and matters else []
    assert kinds(model, ptl) == (wanted, wanted)


def test_a_layer_that_the_sample_does_not_reach_is_no_fault(ptl):
    model = torch.jit.script(Optional())
    samples = {"forward": [(X, False, False)], "plain": [(X,)]}
    assert kinds(model, ptl, samples) == ([], [])
    assert kinds(model, ptl, [(X, False, True)]) == (["training-mode"], ["training-mode"])
    assert kinds(model, ptl, [(X, True, False)])[0] == ["training-mode"]


def as_flatbuffer(model, path):
    model._save_for_lite_interpreter(str(path), _use_flatbuffer=True)


def verified(model, path, sample, save=bundler.save):
    """Record the answers whatever the mode, and return the reasons that `verify` gives."""
    save(bundler.bundle(model, [sample], allow=["training-mode"]), path)
    return [(x.kind, x.outcome) for x in mobile_runtime.verify(path).reasons]


@pytest.mark.filterwarnings("ignore::bundler.BundleWarning")
@pytest.mark.parametrize("save", [bundler.save, zip_without_source])
@pytest.mark.parametrize(("training", "reached"), [(True, True), (True, False), (False, True)])
def test_verify_finds_batch_norm_in_training_mode_behind_a_branch(training, reached, save, ptl):
    found = verified(torch.jit.script(Optional().train(training)), ptl, (X, reached, False), save)
    assert found == [("training-mode", "failed")] * (training and reached)


@pytest.mark.filterwarnings("ignore::bundler.BundleWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, torch may copy the file")
def test_a_flatbuffer_that_crashes_in_training_mode_is_told_so(ptl):
    with pytest.raises(ModelError, match=r"read-only.*training mode\. Call eval"):
        verified(torch.jit.script(Optional()), ptl, (X, True, False), as_flatbuffer)
    assert verified(torch.jit.script(Optional().eval()), ptl, (X, True, False), as_flatbuffer) == []


@pytest.mark.filterwarnings("ignore::bundler.BundleWarning")
def test_verify_finds_instance_norm_that_updates_its_statistics(ptl):
    model = torch.jit.script(nn.InstanceNorm1d(4, track_running_stats=True))
    assert verified(model, ptl, (X[None],)) == [("training-mode", "failed")]


def test_batch_norm_that_cannot_be_watched_does_not_pass(ptl, monkeypatch):
    def unloadable(progress):
        raise ModelError("Its operator library is for another CPU.")

    monkeypatch.setattr("mobile_runtime.api.training.OnDevice", unloadable)
    model = torch.jit.script(Optional())
    assert verified(model, ptl, (X, False, False)) == [("training-mode", "partial")]


@pytest.mark.parametrize(
    ("result", "broken"),
    [
        ("x * float('nan')", True),
        ("x, x.sum() * float('nan')", True),
        ("x.abs() * float('inf')", True),
        ("x.sqrt()", False),
        ("x, torch.tensor(float('inf'))", False),
        ("x[:0]", False),
    ],
)
def test_an_output_without_a_finite_value_is_a_fault(result, broken, ptl):
    wanted = ["nan-output"] if broken else []
    assert kinds(defined(f"def forward(self, x):\n  return {result}\n"), ptl) == (wanted, wanted)


def test_allowed_nan_is_recorded_and_then_checked_like_any_answer(ptl):
    with job_for(defined("def forward(self, x):\n  return x * float('nan')\n"), ptl) as job:
        with pytest.raises(VerdictError, match=r"forward\[0\]: output holds nothing but NaN"):
            record_outputs(InProcess(), job, allow={"training-mode"})
        recording = record_outputs(InProcess(), job, allow={"nan-output"})
        with InProcess().run(job) as reply:
            (trial,) = reply.trials
    assert [(x.kind, x.allowed) for x in recording.reasons] == [("nan-output", True)]
    assert judge(recording.manifest, trial, "").status == "ok"
    trial.leaves[0].values[0, 0] = math.pi
    assert judge(recording.manifest, trial, "").status == "wrong output"


class TwoPrecisions(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.rough = nn.Linear(16, 4), nn.Linear(16, 4).bfloat16()
        self.int8 = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(16, 4)))

    def forward(self, x):
        return self.fine(x)

    @torch.jit.export
    def coarse(self, x):
        return self.rough(x.to(torch.bfloat16))

    @torch.jit.export
    def half_inside(self, x):
        return x.half().float()

    @torch.jit.export
    def quantized(self, x):
        return self.int8(x)


def test_each_method_of_a_script_has_its_own_arithmetic(ptl):
    bundler.save(torch.jit.script(TwoPrecisions().eval()), ptl)
    wanted = {
        "forward": set(),
        "coarse": {"bfloat16"},
        "half_inside": {"float16"},
        "quantized": {"quantized"},
    }
    with open_model(ptl) as model:
        coarse = {"float16", "bfloat16", "quantized"}
        assert {name: model.precision.of_method(name) & coarse for name in wanted} == wanted


@pytest.mark.slow
def test_a_delegated_method_does_not_take_the_arithmetic_of_another(tmp_path):
    methods = {
        "forward": (nn.Linear(16, 4), (X,)),
        "rough": (nn.Linear(16, 4).half(), (X.half(),)),
    }
    bundler.save(program(methods, xnnpack=True), tmp_path / "m.pte")
    with open_model(tmp_path / "m.pte") as model:
        assert [("float16" in model.precision.of_method(x)) for x in methods] == [False, True]


class Inverse(nn.Module):
    def forward(self, x):
        return torch.div(x, x - x, rounding_mode="floor")


@pytest.mark.slow
def test_a_sample_with_the_declared_shapes_is_not_blamed(tmp_path):
    whole = torch.ones(3, dtype=torch.int64)
    model = program({"forward": (Inverse(), (whole,))})
    with (
        job_for(model, tmp_path / "m.pte", [(whole,)]) as job,
        pytest.raises(SampleFailedError, match="The model declares these shapes") as raised,
    ):
        record_outputs(InProcess(), job)
    assert raised.value.fits_model
    assert "Check its shapes" not in str(raised.value)
