"""As users install it: into a new environment, away from the checkout."""

import sys
import zipfile

import pytest

from tests.support.installs import build_wheel, git_url, sh, venv_with_torch
from tests.support.paths import ROOT

pytestmark = pytest.mark.network

MAKE = """if True:
    import torch
    torch.jit.script(torch.nn.Conv2d(3, 8, 3).eval()).save("model.pt")
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


def test_the_wheel_has_the_type_markers_and_the_java_library(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {f"{p}/py.typed" for p in ("bundler", "inflaters", "mobile_runtime")} <= names
    java = {str(x.relative_to(ROOT)) for x in ROOT.glob("bundler/java/*/*.java")}
    assert "bundler/java/main/SelfTest.java" in java
    assert java <= names


def test_a_git_url_installs_the_same_files_as_the_wheel(wheel, tmp_path):
    def installed(package, folder):
        options = "-q", "--no-deps", "--no-compile", "--target", folder
        sh(sys.executable, "-m", "pip", "install", *options, package, cwd=tmp_path)
        origin = "direct_url.json", "RECORD"  # where pip got it, and that file's hash
        files = [x for x in folder.rglob("*") if x.is_file() and x.name not in origin]
        return {x.relative_to(folder).as_posix(): x.read_bytes() for x in files}

    from_git = installed(git_url(tmp_path / "source"), tmp_path / "from-git")
    assert {"bin/model-bundler", "bundler/__init__.py"} <= set(from_git)
    assert from_git == installed(wheel, tmp_path / "from-wheel")


@pytest.mark.compiler
def test_the_main_job_runs_the_runner_builds_and_java_is_written(wheel, tmp_path):
    work = tmp_path / "work"
    (work / "app/src/main").mkdir(parents=True)
    tools = venv_with_torch(tmp_path / "env")
    sh(tools / "pip", "install", "-q", wheel, cwd=work)  # with only the declared dependencies

    sh(tools / "python", "-c", MAKE, cwd=work)
    for words, said in [
        ("add model.pt -i randn:1x3x8x8 -o model.ptl", "1 added"),
        ("runner build", "model-bundler-runner"),
        ("verify model.ptl --device local --device native", "OK: 2 ok"),
        ("bench model.ptl --runs 3 --processes 1 -o report.html", "median"),
        ("size model.ptl -o size.html", "weights"),
        ("java app", "connectedAndroidTest"),
    ]:
        assert said in sh(tools / "model-bundler", *words.split(), cwd=work)
    written = {x.name: x.read_bytes() for x in work.rglob("app/**/*.java")}
    assert written == {x.name: x.read_bytes() for x in ROOT.glob("bundler/java/*/*.java")}
