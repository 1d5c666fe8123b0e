"""An app that was written for the earlier model goes on working, also where no sample shows it."""

import io
import os
from pathlib import Path

import pytest
import torch
from torch.jit.mobile import _load_for_lite_interpreter

import bundler
from mobile_runtime.api import interface_reasons
from mobile_runtime.formats import open_model
from tests.support.archives import lite_bytes, zip_without_source
from tests.support.commands import run
from tests.support.gates import SAMPLES, commit, configure, gate, git, said, save, stopped
from tests.support.models import Identity, defined
from tests.support.programs import program

MODEL = "models/a.ptl"
SCALED = "(self, x, scale: float = 1.0):\n  return x * scale, x\n"


def reasons(suffix):
    with open_model(f"old{suffix}") as old, open_model(f"new{suffix}") as new:
        return [(reason.kind, reason.message) for reason in interface_reasons(old, new)]


def write(path, source, *, bare=False):
    model = defined(source)
    Path(path).parent.mkdir(exist_ok=True)
    bundler.save(model if bare else bundler.bundle(model, [(SAMPLES["noise"],)]), path)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("scale", "factor", None),
        ("1.0", "1.0, shift: int = 0", None),
        ("1.0", "255.0", "was float = 1., and is float = 255."),
        (" = 1.0", "", "was float = 1., and is float: "),
        ("x * scale, x", "[x * scale, x]", "Tuple[Tensor, Tensor], and returns List[Tensor]"),
    ],
)
def test_a_method_keeps_its_defaults_and_its_type_of_result(old, new, words):
    write("old.ptl", f"def forward{SCALED}", bare=True)
    write("new.ptl", f"def forward{SCALED.replace(old, new)}", bare=True)
    found = reasons(".ptl")
    assert [(kind, words in text) for kind, text in found] == [("method-changed", True)] * bool(
        words
    )


def _flatbuffer_without_source(model, path):
    lite = _load_for_lite_interpreter(io.BytesIO(lite_bytes(model)))
    torch._C._save_mobile_module(lite._c, path, {})


@pytest.mark.parametrize("without_source", [zip_without_source, _flatbuffer_without_source])
def test_a_file_without_source_still_tells_its_type_of_result(without_source):
    source = "def forward(self, x):\n  return {}\n"
    without_source(defined(source.format("x, x")), "old.ptl")
    without_source(defined(source.format("[x, x]")), "new.ptl")
    change = "forward returned Tuple[Tensor, Tensor], and returns List[Tensor]."
    assert reasons(".ptl") == [("method-changed", change)]


def test_removing_the_source_changes_no_result():
    model = defined("def forward(self, x):\n  return {'a': x}, [1], None, 'b'\n")
    bundler.save(model, "old.ptl")
    zip_without_source(model, "new.ptl")
    assert reasons(".ptl") == []


@pytest.mark.slow
def test_the_numbers_that_a_program_states_are_its_interface():
    for name, end in (("old.pte", 2), ("new.pte", 7)):
        constants = {"get_eos_id": end, "get_limit": float("nan")}
        methods = {"forward": (Identity(), (torch.ones(1),))}
        bundler.save(program(methods, constant_methods=constants), name)
    assert reasons(".pte") == [("method-changed", "get_eos_id() was 2, and is 7.")]


@pytest.mark.slow
def test_a_method_without_arguments_or_samples_is_compared():
    source = "def forward(self, x):\n  return x\ndef labels(self):\n  return {}\n"
    write("old/a.ptl", source.format(["cat", "dog"]))
    write(MODEL, source.format(["cat"]))
    configure(against="old")
    assert said(gate(status=1)[MODEL]) == "labels() had 2 items, and has 1."


@pytest.mark.slow
@pytest.mark.parametrize("stripped", [False, True])
def test_an_output_may_not_change_its_dtype(stripped):
    write("old/a.ptl", "def forward(self, x):\n  return x.to(torch.float32)\n", bare=stripped)
    write(MODEL, "def forward(self, x):\n  return x.to(torch.float64)\n")
    configure(against="old")
    rows, change = gate(status=1), "For forward[0], output was float32, and is float64."
    assert stopped(rows) == {MODEL: {"changed-answers"}}
    assert said(rows[MODEL]).endswith(change.partition(", ")[2])
    assert change in rows[MODEL]["comparison"]["notes"]


def test_a_companion_that_moves_is_still_held_to_its_earlier_self():
    def companion(folder, samples):
        os.mkdir(folder)
        lender = save("../lender.ptl", samples=samples)
        run("add", MODEL, "--companion", "--from", lender, "-o", f"{folder}/a.ptl")
        configure(samples=f"{folder}/{{stem}}.ptl")

    git("init", "-q")
    save(MODEL, samples={})
    companion("tests", SAMPLES)
    commit()
    git("rm", "-rq", "tests")
    companion("testdata", {"ones": SAMPLES["ones"]})
    assert stopped(gate(status=1)) == {MODEL: {"sample-removed"}}
