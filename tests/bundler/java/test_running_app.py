"""The library inside an app that has its own model loaded, and a small heap."""

import pytest
import torch
from torch import nn

import bundler
from tests.support.android.app import STAND_INS, javac, joined, tool
from tests.support.programs import program

pytestmark = pytest.mark.tools
WORDS, PROMPT, HEAP_MB = 2**16, 128, 16  # the prompt's logits take twice the heap


@pytest.fixture(scope="module")
def run_in_app(app, tmp_path_factory):
    folder, row = tmp_path_factory.mktemp("running"), (torch.ones(1, 64),)
    javac([STAND_INS.with_name("RunningApp.java")], folder, "-cp", joined(*app.classes))
    own = program({"forward": (nn.Linear(64, 64), row)}, xnnpack=True)
    bundler.save(bundler.bundle(own, [row], self_test=True), folder / "own.pte")
    java = [*app.java(), f"-Xmx{HEAP_MB}m", "-cp", joined(folder, *app.classes), "RunningApp"]
    return lambda model="own.pte": tool(*java, folder / "own.pte", folder / model)


def test_the_apps_thread_pool_stays_as_it_is(run_in_app):
    assert "OK: own.pte" in run_in_app()


def test_a_prompts_logits_need_not_fit_in_the_heap(run_in_app, tmp_path):
    model, path = nn.Embedding(4, WORDS), tmp_path / "wide.pte"
    model.weight.data[:, 1] = 9  # so that it chooses a token that it takes
    free = {"dynamic_shapes": ({1: torch.export.Dim("length", max=PROMPT + 2)},)}
    bare = program({"forward": (model, (torch.zeros(1, 3).long(),), free)})
    generation = bundler.Generation([1, 2, 3, 0] * (PROMPT // 4), tokens=1)
    bundler.save(bundler.bundle(bare, scenarios=[generation], self_test=True), path)
    assert "OK: wide.pte" in run_in_app(path)
