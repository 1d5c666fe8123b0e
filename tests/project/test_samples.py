"""The examples run as the README says."""

import pytest

import bundler
from tests.support.commands import module, python
from tests.support.paths import ROOT

FORKED = {"own_inflater", "training"}  # the others also show that starting up is quiet
SAID = {
    "resnet50": ["Verified 3 samples against build/resnet50.ptl"],
    "training": [
        "Resuming equals continuing: True",
        "Right on new pictures: 100%",
        "Weights: conv.bias, conv.weight, head.bias, head.weight, norm.bias, norm.weight\n",
        "forward(image: Tensor): 2 samples",
        "float32[1,1,16,16]",
        "float32[5,1,16,16]",
    ],
}


@pytest.mark.parametrize(
    ("name", "count"),
    [
        pytest.param("demo", 3, marks=pytest.mark.slow),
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
