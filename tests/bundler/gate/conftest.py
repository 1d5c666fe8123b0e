import shutil
from pathlib import Path

import pytest

from tests.support.gates import Scorer, isolate_git, save


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty project is the current folder."""
    isolate_git(monkeypatch, tmp_path)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture(scope="session")
def put(tmp_path_factory):
    """Copies a model to a path. A `bare` one has no samples, so that `gate` runs nothing."""
    folder = tmp_path_factory.mktemp("gated")

    def copy(path, seed=0, *, bare=False):
        source = folder / f"{seed}-{bare}.ptl"
        if not source.exists():
            save(source, Scorer(seed), **({"samples": {}} if bare else {}))
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, path)

    return copy
