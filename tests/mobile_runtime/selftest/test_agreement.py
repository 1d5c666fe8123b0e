"""One table of cases, through `verify`'s judge and through each runtime's self-test."""

import pytest
import torch
from torch.jit.mobile import _load_for_lite_interpreter

import bundler
from tests.support.models import Identity
from tests.support.programs import binding, program
from tests.support.self_tests import cases, shelved, with_self_test


@pytest.mark.parametrize("name", cases())
def test_host_gives_the_verdicts_of_the_table(name):
    case = cases()[name]
    assert [case.host(now).status == "ok" for now, _ in case.later] == [x for _, x in case.later]


@pytest.fixture(scope="module")
def shelf():
    return shelved(cases())


@pytest.mark.slow
def test_torchscript_gives_the_verdicts_of_the_table(shelf):
    module, verdicts = shelf
    assert {name: x <= 1 for name, x in module.run_bundled_self_test().items()} == verdicts


@pytest.mark.slow
def test_lite_gives_the_verdicts_of_the_table(shelf, tmp_path):
    module, verdicts = shelf
    bundler.save(module, tmp_path / "shelf.ptl")
    scores = _load_for_lite_interpreter(tmp_path / "shelf.ptl").run_method("run_bundled_self_test")
    assert {name: x <= 1 for name, x in scores.items()} == verdicts


@pytest.fixture(scope="module")
def buffer():
    """A program with a method for each case, which returns what was recorded."""
    methods = {f"case{number}": case.then for number, case in enumerate(cases().values())}
    bare = program({"forward": (Identity(), (torch.zeros(1),))}, constant_methods=methods)
    samples = {method: [bundler.Sample(())] for method in methods}
    return with_self_test(bare, samples, [case.expectation for case in cases().values()]).buffer


@pytest.fixture(scope="module")
def loaded(buffer):
    """The binding keeps no reference to the buffer, so that is a fixture of its own."""
    checked = binding().Verification.InternalConsistency
    return binding()._load_program_from_buffer(buffer, False, 0, checked)


@pytest.mark.parametrize(("number", "name"), list(enumerate(cases())))
def test_executorch_gives_the_verdicts_of_the_table(loaded, number, name):
    later, check = cases()[name].later, f"check_bundled_output_for_case{number}_0"
    method = loaded.load_method(check)
    scores = [method.call([now])[0] for now, _ in later]
    assert {(score.dtype, score.shape) for score in scores} == {(torch.float32, (1,))}
    assert [bool(score <= 1) for score in scores] == [passes for _, passes in later]
