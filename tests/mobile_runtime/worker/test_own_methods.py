"""A program with many samples is loaded without their methods, and gives the same results."""

from pathlib import Path

import pytest
import torch
from torch import nn

import mobile_runtime
from mobile_runtime.worker.engines.own_methods import with_own_methods
from tests.support.commands import run
from tests.support.hosts import linux_only
from tests.support.programs import binding, program

pytestmark = [linux_only("the copy is named through /proc"), pytest.mark.slow]
COUNT = 120


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("many"), (torch.ones(1, 4),)
    for name, last in (("bare", nn.Tanh()), ("broken", nn.Sigmoid())):
        methods = {"forward": (nn.ReLU(), x), "last": (last, x)}
        (folder / f"{name}.pte").write_bytes(program(methods).buffer)
    rows = (f'[[sample]]\nmethod = "last"\ninputs = ["full:1x4,value={n}"]\n' for n in range(COUNT))
    (folder / "spec.toml").write_text("".join(rows))
    add = "add", folder / "bare.pte", "--spec", folder / "spec.toml"
    run(*add, "-o", folder / "many.pte")
    run(*add, "--companion", "-o", folder / "companion.pte")
    return folder


def test_the_copy_differs_only_in_which_methods_it_lists(folder):
    original = (folder / "many.pte").read_bytes()
    with with_own_methods(str(folder / "many.pte")) as path:
        assert sorted(binding()._load_for_executorch(path).method_names()) == ["forward", "last"]
        assert sum(a != b for a, b in zip(Path(path).read_bytes(), original, strict=True)) == 1
    assert (folder / "many.pte").read_bytes() == original
    with with_own_methods(str(folder / "bare.pte")) as path:
        assert path == str(folder / "bare.pte")


def test_every_sample_is_still_checked(folder):
    assert [x.status for x in mobile_runtime.verify(folder / "many.pte").results] == ["ok"] * COUNT
    for source in ("many.pte", "companion.pte"):
        assert mobile_runtime.verify(folder / "bare.pte", samples=folder / source).complete
        assert not mobile_runtime.verify(folder / "broken.pte", samples=folder / source).ok


def test_its_last_sample_is_timed_and_profiled(folder):
    options = {"sample": COUNT - 1, "processes": 2, "runs": 2, "profile": True}
    (row,) = mobile_runtime.benchmark(folder / "many.pte", **options).results
    assert any("tanh" in operator.name for operator in row.operators)
