"""The examples run as the README says."""

from pathlib import Path

import pytest

import bundler
from tests.support import python

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("demo", 3),
        ("own_inflater", 1),
        pytest.param("resnet50", 3, marks=pytest.mark.full),
        pytest.param("whisper", 1, marks=pytest.mark.full),
        pytest.param("minilm", 2, marks=pytest.mark.full),
    ],
)
def test_the_example_verifies(name, count, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = python("-m", f"samples.{name}", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"OK: {count} ok" in done.stdout
    assert "median" in done.stdout
    assert ("Verified 3 samples against" in done.stdout) == (name == "resnet50")
    assert "deprecated" not in done.stderr
    models = list(tmp_path.glob("build/*.pt*"))
    assert models
    for model in models:
        parts = bundler.size.measure(model, download=False).parts
        assert sum(parts.values()) == model.stat().st_size
        assert "constants/(unused)" not in parts
