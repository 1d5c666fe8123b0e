"""Removing some samples, stripping several files, and what `strip` will not overwrite."""

import shutil
from pathlib import Path

import pytest
import torch

import bundler
import inflaters
import mobile_runtime
from mobile_runtime.formats import bundle_of
from tests.support.adding import refused
from tests.support.commands import run
from tests.support.models import Identity, Net, script
from tests.support.paths import FIXTURES
from tests.support.saving import manifest_of

pytestmark = pytest.mark.usefixtures("inside")
IMAGE = torch.ones(1, 3, 4, 4)


@pytest.fixture(scope="module")
def bundled():
    def sample(name, seed):
        return bundler.Sample((inflaters.randn(1, 3, 4, 4, seed=seed),), name=name)

    samples = {"forward": [sample("cat", 1), sample("dog", 2)], "embed": [sample("cat", 3)]}
    calls = [bundler.Call("embed", (IMAGE,)), bundler.Call("forward", (IMAGE,))]
    scenarios = [bundler.Scenario(calls, name="both")]
    with pytest.warns(bundler.BundleWarning, match="cannot judge"):
        return bundler.bundle(script(Net()), samples, scenarios=scenarios, self_test=True)


@pytest.fixture
def model(bundled, inside):
    bundler.save(bundled, "model.ptl")
    return "model.ptl"


def answers(path):
    manifest = bundle_of(path).manifest
    return {
        f"{method}.{name}": manifest.sample(key).expectation
        for (method, name), key in manifest.by_label().items()
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "left"),
    [
        ("--sample dog", {"forward.cat", "embed.cat", "embed.both"}),
        ("--sample both", {"forward.cat", "forward.dog", "embed.cat"}),
        ("--method forward --sample 0", {"forward.dog", "embed.cat", "embed.both"}),
        ("--method forward", {"embed.cat"}),
    ],
)
def test_the_other_samples_keep_their_answers_and_the_self_test(model, flags, left):
    before = answers(model)
    run("strip", model, *flags.split(), "-o", model)
    assert answers(model) == {name: before[name] for name in left}
    assert mobile_runtime.verify(model).ok
    scores = torch.jit.load(model).run_bundled_self_test()
    judged = left - {"embed.both"}  # on lite, only the host runs scenarios
    assert set(scores) == {"{}[{!r}]".format(*name.split(".")) for name in judged}


@pytest.mark.slow
def test_a_choice_that_is_unclear_removes_nothing(model):
    before = Path(model).read_bytes()
    assert "Add --method" in refused("strip", model, "--sample", "cat", "-o", model)
    assert "no sample 'cow'" in refused("strip", model, "--sample", "cow", "-o", model)
    assert Path(model).read_bytes() == before


def test_removing_the_last_sample_strips_the_model(model):
    run("strip", model, "-o", "plain.ptl")
    run("strip", model, "--method", "forward", "-o", model)
    run("strip", model, "--sample", "cat", "-o", model)
    assert Path(model).read_bytes() == Path("plain.ptl").read_bytes()


def test_python_removes_a_sample_with_its_custom_code():
    values = [inflaters.custom(torch.ones(1), f"{{}} * {n}") for n in (2, 3)]
    model = bundler.bundle(script(Identity()), [(value,) for value in values], expect=None)
    left = bundler.strip(model, sample=0)
    assert [x.item() for (x,) in left.get_all_bundled_inputs()] == [3]
    assert len(manifest_of(left).helpers) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exported.ptl", "exported.pte"])
def test_a_sample_is_removed_from_a_companion_and_from_a_program(name):
    shutil.copy(FIXTURES / name, name)
    (spec,) = bundle_of(name).manifest.methods[0].samples[0].tensors()
    noise = f"randn:{'x'.join(map(str, spec.layout.shape))}"
    companion = f"samples{Path(name).suffix}"
    tables = (f'[[sample]]\nname = "{x}"\ninputs = ["{noise}"]\n' for x in "ab")
    Path("s.toml").write_text("".join(tables))
    run("add", name, "--spec", "s.toml", "--companion", "-o", companion)
    before = answers(companion)
    assert "--samples" in refused("strip", companion, "--sample", "a", "-o", companion)
    flags = "--samples", companion, "--sample", "a"
    assert "would take the place" in refused("strip", name, *flags, "-o", name)
    run("strip", name, *flags, "-o", companion)
    assert answers(companion) == {"forward.b": before["forward.b"]}
    assert mobile_runtime.verify(name, samples=companion).ok
    assert "Delete" in refused("strip", name, *flags[:3], "b", "-o", companion)

    original = Path(name).read_bytes()
    run("add", name, "-i", noise, "--name", "extra", "-o", name)
    run("strip", name, "--sample", "extra", "-o", name)
    assert answers(name) == answers(FIXTURES / name)
    assert len(Path(name).read_bytes()) < len(original) + 200


def test_several_models_go_into_a_folder_and_one_failure_hides_no_other(model):
    shutil.copy(FIXTURES / "exported.pte", "z.pte")
    Path("broken.ptl").write_text("not a model")
    assert "broken.ptl" in refused("strip", "*.pt[le]", "-o", "release")
    assert {x.name: answers(x) for x in Path("release").iterdir()} == {model: {}, "z.pte": {}}
    assert "would both be written" in refused("strip", model, f"release/{model}", "-o", "other")
    assert "names a folder" in refused("strip", model, "z.pte", "-o", "one.ptl")
    assert "*.none" in refused("strip", "*.none", "-o", "other")
    assert not Path("other").exists()


def test_another_models_samples_are_overwritten_only_on_request(model):
    shutil.copy(model, "copy.ptl")
    run("strip", model, "-o", "copy.ptl")  # whose samples are all in the model
    assert "forward['dog']" in refused("strip", "copy.ptl", "-o", model)
    assert len(answers(model)) == 4
    run("strip", "copy.ptl", "--replace", "-o", model)
    assert answers(model) == {}
