"""As users install it: into a new environment, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.paths import ROOT

MAKE = """if True:
    import torch
    torch.jit.script(torch.nn.Conv2d(3, 8, 3).eval()).save("model.pt")
"""


def sh(*words, cwd):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment["XDG_CACHE_HOME"] = str(cwd / "cache")
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.network
@pytest.mark.compiler
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_main_job_runs_the_runner_builds_and_java_is_written(way, tmp_path):
    source, work = tmp_path / "source", tmp_path / "work"
    (work / "app/src/main").mkdir(parents=True)
    for name in sh("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    if way == "wheel":
        sh(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", work, source, cwd=work)
        (package,) = work.glob("*.whl")
        names = zipfile.ZipFile(package).namelist()
        assert {f"{p}/py.typed" for p in ("bundler", "inflaters", "mobile_runtime")} <= set(names)
        java = {str(x.relative_to(ROOT)) for x in ROOT.glob("bundler/java/*/*.java")}
        assert "bundler/java/main/SelfTest.java" in java
        assert java <= set(names)
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
            sh("git", *words, cwd=source)
        package = f"git+{source.as_uri()}"

    # Only the declared dependencies, and the very torch that these tests run on.
    sh(sys.executable, "-m", "venv", tmp_path / "env", cwd=work)
    tools = tmp_path / "env/bin"
    site = Path(
        sh(
            tools / "python", "-c", "import site; print(site.getsitepackages()[0])", cwd=work
        ).strip()
    )
    for own in Path(sysconfig.get_path("purelib")).iterdir():
        if own.name.partition("-")[0] in ("torch", "torchgen", "functorch"):
            (site / own.name).symlink_to(own)
    sh(tools / "pip", "install", "-q", package, cwd=work)
    shutil.rmtree(source)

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
