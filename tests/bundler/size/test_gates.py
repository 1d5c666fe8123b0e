"""`size` exits with 0 only for a real pass, or says what it could not see."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
import yaml
from torch import nn

import bundler
import inflaters
from bundler.size import measure
from tests.support.commands import run
from tests.support.models import script
from tests.support.paths import ROOT
from tests.support.programs import program

pytestmark = pytest.mark.usefixtures("inside")
FIXTURES = ROOT / "tests/fixtures/1"
DELEGATED = FIXTURES / "exported.pte"
BUDGET = "[[tool.model-bundler.budget]]\n"


def linear(path, dtype=torch.float32):
    bundler.save(script(nn.Linear(100, 100, dtype=dtype)), path)
    return path


@pytest.fixture(scope="module")
def plain():
    return program({"forward": (nn.Linear(1000, 2), (torch.ones(1, 1000),))})


def test_a_download_grows_though_no_part_does():
    model = nn.Linear(100, 100)
    bundler.save(script(model), "new.ptl")
    model.weight.data.zero_()
    bundler.save(script(model), "old.ptl")
    flags = ["--max-growth", "download=2%"]
    done = run("size", "new.ptl", "--against", "old.ptl", *flags, status=1)
    assert "no change, +3" in done.stdout  # of 40 kB, which noise hardly deflates
    run("size", "old.ptl", "--against", "new.ptl", *flags)


@pytest.mark.parametrize("part", ["total", "container"])
def test_stray_bytes_in_the_container_are_growth(part):
    shutil.copy(linear("old.ptl"), "new.ptl")
    with zipfile.ZipFile("new.ptl", "a") as archive:
        archive.comment = b"x" * 5000
    run("size", "new.ptl", "--against", "old.ptl", "--max-growth", f"{part}=4KB", status=1)


def test_a_model_is_not_held_to_another_unasked():
    run("size", linear("a.ptl"), "--save-baseline", "sizes.json")
    assert "a.ptl in sizes.json" in run("size", linear("b.ptl"), "--against", "sizes.json").stdout
    limit = 'path = "*.ptl"\nmax-growth = "2%"\nagainst = "sizes.json"'
    Path("pyproject.toml").write_text(BUDGET + limit)
    assert "has no sizes for b.ptl" in run("size", "b.ptl", status=2).output
    assert "with itself" in run("size", "a.ptl", "--against", "./a.ptl", status=1).stdout


@pytest.mark.parametrize("path", ["model/*.ptl", "n.ptl"])
def test_a_budget_that_matches_nothing_is_named(path):
    Path("pyproject.toml").write_text(f'{BUDGET}path = "{path}"\nmax-size = 1')
    warning = f"budget 1 was not checked for {path}"
    assert warning in run("size", linear("m.ptl"), status=2).stdout  # it may be meant for this one
    with open("pyproject.toml", "a") as file:
        file.write(f'\n{BUDGET}path = "m.ptl"\nmax-size = "1MB"')
    assert warning in run("size", "m.ptl").stdout  # a model that is not built yet


@pytest.mark.parametrize(
    ("budget", "dtype", "status"),
    [
        ("*:float64=0", torch.float32, 0),
        ("*:float64=0", torch.float64, 1),
        ("weights/*:float64=1KB", torch.float32, 0),
        ("extra/notes.txt=0", torch.float32, 0),
        ("weights/bias=0", torch.float32, 1),
        ("weights/bais=0", torch.float32, 1),
        ("weights/Bias=0", torch.float32, 1),
        ("extra/bias=0", torch.float32, 1),
        ("weights/teacher=0", torch.float32, 0),
        ("*:flaot64=0", torch.float64, 2),
        ("weights/*:flaot64=0", torch.float64, 2),
        ("wieghts/*:float64=0", torch.float64, 2),
        ("weights/bais=1KB", torch.float32, 2),
        ("memory=1MB", torch.float32, 2),
    ],
)
def test_a_ban_can_pass_and_a_typo_cannot(budget, dtype, status):
    run("size", linear("m.ptl", dtype), "--max-size", budget, status=status)


def test_a_ban_says_what_it_cannot_see():
    ban = "size", DELEGATED, "--max-size"
    assert "inside delegates" in run(*ban, "*:float64=0", status=1).stdout
    assert "is delegates/XnnpackBackend" in run(*ban, "delegates/Xnpack=0", status=1).stdout
    assert "PARTLY CHECKED" in run(*ban, "*:float64=0", "--no-strict").stdout
    assert "OK" in run(*ban, "delegates/VulkanBackend=0").stdout
    run("size", DELEGATED, "--max-size", "weights/*:int64=0", status=2)


def test_full_torchscript_is_told_from_a_lite_file():
    script(nn.ReLU()).save("m.ptl")
    Path("ops.yaml").write_text("- aten::relu.out\n- aten::relu_")
    text = run("size", "m.ptl", "--ops-allowed", "ops.yaml", status=2).stdout
    assert "lite interpreter cannot load it" in text
    assert "hides overloads" in text
    assert measure(linear("real.ptl")).warnings == []


class Sum(nn.Module):
    def forward(self, a: int, b: int):
        return a + b


@pytest.mark.parametrize(("overload", "status"), [(".int", 0), (".Scalar", 1), ("", 1)])
def test_each_overload_must_be_listed(overload, status):
    bundler.save(script(Sum()), "m.ptl")
    Path("ops.yaml").write_text(f"- aten::add{overload}")
    run("size", "m.ptl", "--ops-allowed", "ops.yaml", status=status)


@pytest.mark.parametrize(
    ("names", "status"), [(["VulkanBackend", "XnnpackBackend"], 0), (["VulkanBackend"], 1), ([], 1)]
)
def test_backends_can_be_gated(names, status):
    run("size", DELEGATED, "--backends-allowed", ",".join(names), status=status)
    Path("pyproject.toml").write_text(f"{BUDGET}path = '{DELEGATED}'\nbackends-allowed = {names}")
    run("size", status=status)


def test_backends_are_listed(plain):
    run("size", DELEGATED, "-o", "ops.yaml")
    text = Path("ops.yaml").read_text()
    assert "XnnpackBackend" in text
    assert all(name.startswith("aten::") for name in yaml.safe_load(text))
    listed = "size", DELEGATED, "--ops-allowed", "ops.yaml"
    assert "not cover backends" in run(*listed, status=1).stdout
    run(*listed, "--backends-allowed", "XnnpackBackend")
    bundler.save(plain, "plain.pte")
    assert "New backends: XnnpackBackend" in run("size", DELEGATED, "--against", "plain.pte").stdout


def test_planned_memory_can_be_gated(plain):
    bundler.save(plain, "m.pte")
    planned = sum(plain.executorch_program.execution_plan[0].non_const_buffer_sizes)
    run("size", "m.pte", "--max-size", f"memory={planned}")
    run("size", "m.pte", "--max-size", f"memory/forward={planned - 1}", status=1)
    run("size", "m.pte", "--max-size", "memory/froward=0", status=2)
    run("size", DELEGATED, "--save-baseline", "sizes.json")
    growth = ["--max-growth", "memory=1KB"]
    run("size", "m.pte", "--against", "sizes.json", *growth, status=1)
    run("size", DELEGATED, "--against", "sizes.json", *growth)
    old = run("size", DELEGATED, "--against", FIXTURES / "sizes.json", *growth, status=2)
    assert "Save the baseline again" in old.output


def test_heavy_operators_outside_a_delegate_are_named(plain):
    bundler.save(plain, "m.pte")
    (warning,) = measure("m.pte").warnings
    assert "aten::addmm.out" in warning
    assert measure(DELEGATED).warnings == []


def test_each_sample_and_call_has_its_arena_listed(plain):
    calls = [bundler.Call("forward", (inflaters.randn(1, 1000),)) for _ in range(2)]
    sample = bundler.Sample((inflaters.randn(1, 1000),), name="cat")
    scenarios = [bundler.Scenario(calls, name="twice")]
    bundler.save(bundler.bundle(plain, [sample], scenarios=scenarios, expect=None), "m.pte")
    arenas = json.loads(run("size", "m.pte", "--json").stdout)["models"][0]["sample_memory"]
    assert list(arenas) == ["forward['cat']", *(f"forward['twice'], call {n}" for n in (0, 1))]
    assert min(arenas.values()) >= 4 * 1000
    assert "Arena of sample forward['cat']" in run("size", "m.pte").stdout


def test_a_budget_that_misses_the_weights_or_cannot_fail_says_so():
    def gaps(path, limit):
        words = "size", path, "--max-size", limit, "--json"
        (found,) = json.loads(run(*words, "--allow", "partly-checked").stdout)["models"]
        run(*words, status=1 if found["gaps"] else 0)
        return found["gaps"]

    layer = nn.Linear(100, 100).eval()
    apart = program({"forward": (layer, (torch.ones(1, 100),))}, external_constants=True)
    bundler.save(apart, "apart.pte")
    run("size", "apart.pte", "--max-size", "20KB", status=1)  # of 40 kB, in its .ptd
    assert gaps("apart.pte", "50KB") == []
    next(Path().glob("*.ptd")).unlink()
    assert ".ptd" in gaps("apart.pte", "20KB")[0]
    assert gaps("apart.pte", "memory=1MB") == []
    bundler.save(torch.jit.freeze(script(layer), preserved_attrs=["bias"]), "frozen.pt")
    assert "does not count the 40.0 kB" in gaps("frozen.pt", "weights=1KB")[0]
    assert "cannot fail" in gaps(linear("m.ptl"), "102%")[0]
    assert gaps("m.ptl", "weights=99%") == []
