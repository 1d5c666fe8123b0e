"""A sample of a stateful method checks the call after it too."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import bundler
from mobile_runtime.api.answers import compare_answers
from mobile_runtime.api.next_calls import run_samples
from mobile_runtime.checks.revising import with_tolerances
from mobile_runtime.checks.trials import judge
from mobile_runtime.formats.table import open_model
from mobile_runtime.host.executors import InProcess
from mobile_runtime.host.jobs import Job, Subject
from tests.support.commands import run
from tests.support.programs import program
from tests.support.saving import manifest_of

X = torch.linspace(-1, 1, 8)


class Smoother(nn.Module):
    """Its first answer is the same whatever it keeps."""

    def __init__(self, keeps=0.5, calls=9):
        super().__init__()
        self.register_buffer("state", torch.zeros(8))
        self.keeps, self.calls = keeps, calls

    def forward(self, x):
        self.calls -= 1
        assert self.calls >= 0
        result = (x + self.state).tanh()
        self.state.copy_(result * self.keeps)
        return result


class Stateless(nn.Module):
    def forward(self, x):
        return x.tanh()


def saved(module, path):
    bundler.save(bundler.bundle(torch.jit.script(module.eval()), [(X,), (X * 2,)]), path)
    return open_model(path)


def judged(model, source, manifest=None):
    manifest = manifest or source.bundle.manifest
    job = Job((Subject(model, source, manifest),)).running(manifest.runnable())
    with run_samples(InProcess(), job) as reply:
        return [judge(manifest, trial, "") for trial in reply.trials]


CHANGES = {
    "the same": (Smoother(), "ok", "same"),
    "carried differently": (Smoother(0.49), "wrong output", "differ"),
    "lost": (Stateless(), "wrong output", "differ"),
    "only one call": (Smoother(calls=1), "error", "differ"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_model_must_carry_its_state_as_before(change, tmp_path):
    module, status, answers = CHANGES[change]
    with saved(Smoother(), tmp_path / "a.ptl") as old, saved(module, tmp_path / "b.ptl") as new:
        judgements = judged(new, old)
        keys = old.bundle.manifest.runnable()
        job = Job((Subject.of(old), Subject.of(new))).running(keys, keys)
        compared = [found for found, _ in compare_answers(InProcess(), job, ()).values()]
    assert [x.status for x in judgements] == [status] * 2
    assert [(x.status, x.checks) for x in compared] == [(answers, ["close"])] * 2
    if status != "ok":
        assert all(x.detail.startswith("when called a second time") for x in judgements + compared)


def test_compare_sees_a_model_that_gained_state(tmp_path):
    with (
        saved(Stateless(), tmp_path / "a.ptl") as old,
        saved(Smoother(), tmp_path / "b.ptl") as new,
    ):
        job = Job((Subject.of(old), Subject.of(new))).running(*[[("forward", 0)]] * 2)
        ((answers, _),) = compare_answers(InProcess(), job, ()).values()
    assert answers.status == "differ"


@pytest.mark.parametrize("module", [Stateless(), Smoother(calls=1)])
def test_no_next_call_is_stored_without_state_or_if_the_model_refuses_it(module):
    manifest = manifest_of(bundler.bundle(torch.jit.script(module), [(X,)]))
    assert manifest.sample(("forward", 0)).expectation.next_call is None


def test_a_wider_tolerance_holds_for_the_next_call_too(tmp_path):
    with (
        saved(Smoother(), tmp_path / "a.ptl") as old,
        saved(Smoother(0.49), tmp_path / "b.ptl") as new,
    ):
        manifest = old.bundle.manifest
        wider = {
            key: replace(x, expectation=with_tolerances(x.expectation, rtol=0.05))
            for key, x in manifest.samples().items()
        }
        assert [x.status for x in judged(new, old, manifest.with_samples(wider))] == ["ok"] * 2


class Exported(Smoother):
    def forward(self, x):
        result = (x + self.state).tanh()
        self.state.copy_(result * self.keeps)
        return result


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".ptl", ".pte"])
def test_the_commands_stop_a_model_that_lost_or_changed_its_state(suffix, inside):
    def write(name, module):
        scripted = suffix == ".ptl"
        model = (
            torch.jit.script(module.eval()) if scripted else program({"forward": (module, (X,))})
        )
        bundler.save(model, name + suffix)
        return name + suffix

    old = write("old", Exported())
    run("add", old, "-i", "randn:8", "-o", old)
    run("verify", old)
    for new in (write("lost", Stateless()), write("other", Exported(0.4))):
        done = run("verify", new, "--samples", old, status=1)
        assert "when called a second time" in done.stdout
        done = run(
            "add", new, "--from", old, "--allow", "method-changed", "-o", f"out{suffix}", status=1
        )
        assert "when called a second time" in done.stdout + done.stderr
