"""The examples run as the README says."""

import ast
import re

import pytest

import bundler
import inflaters
import mobile_runtime
from tests.support.commands import module, python
from tests.support.paths import ROOT

FORKED = {"own_inflater", "training"}  # the others also show that starting up is quiet
SAID = {
    "resnet50": ["Verified 3 samples against build/resnet50.ptl"],
    "training": [
        "Resuming equals continuing: True",
        "Right on new images: 100%",
        "Weights: conv.bias, conv.weight, head.bias, head.weight, norm.bias, norm.weight\n",
        "forward(image: Tensor): 2 samples",
        "float32[1,1,16,16]",
        "float32[5,1,16,16]",
    ],
}


@pytest.mark.parametrize(
    ("name", "count"),
    [
        pytest.param("mobilenet", 3, marks=pytest.mark.slow),
        ("own_inflater", 1),
        pytest.param("training", 4, marks=pytest.mark.slow),
        pytest.param("resnet50", 3, marks=pytest.mark.network),
        pytest.param("minilm", 2, marks=pytest.mark.network),
    ],
)
def test_the_example_verifies(name, count, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    if name in FORKED:
        done = module(f"samples.{name}", cwd=tmp_path)
    else:
        done = python("-m", f"samples.{name}", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"OK: {count} ok" in done.stdout
    assert "median" in done.stdout
    assert all(words in done.stdout for words in SAID.get(name, ()))
    # transformers imports torchao, which ExecuTorch brings, and which logs this about itself.
    ours = [line for line in done.stderr.splitlines() if "register_constant() on Enum" not in line]
    assert "deprecated" not in "".join(ours)
    models = list(tmp_path.glob("build/*.pt*"))
    assert models
    for model in models:
        parts = bundler.size.measure(model, download=False).parts
        assert sum(parts.values()) == model.stat().st_size
        assert "constants/(unused)" not in parts


@pytest.mark.slow
def test_the_demo_passes_the_good_model_and_stops_the_bad_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "build/demo/models").mkdir(parents=True)  # as an earlier run leaves it
    done = python("-m", "samples.demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for line in [
        r"int8\.pte .* ok",
        r"bad\.pte .* failed",
        r"conv#1 .* range too wide.*",
        r"models/digits\.pte +failed .*changed-answers",
        r"Score: .*, so the self-test passes\.",
    ]:
        assert re.search(f"^{line}$", done.stdout, re.MULTILINE), done.stdout
    assert (tmp_path / "build/demo/compare.html").exists()


def test_the_examples_use_only_public_names():
    packages = {x.__name__: x for x in (bundler, inflaters, mobile_runtime)}
    used = set()
    for path in ROOT.glob("samples/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                used |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                used |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Attribute):
                used.add(ast.unparse(node))

    def is_public(package, *names):
        owner = packages[package]
        for name in names:
            if name not in getattr(owner, "__all__", [name]) or name.startswith("_"):
                return False
            owner = getattr(owner, name)
        return True

    ours = {x for x in used if x.split(".")[0] in packages and re.fullmatch(r"[\w.]+", x)}
    assert {"bundler.export", "inflaters.recipes"} <= ours
    assert not is_public("bundler", "api", "save")
    assert [name for name in ours if not is_public(*name.split("."))] == []
