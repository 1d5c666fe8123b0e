"""`size --app` finds what an app lacks, and never passes one that does not tell."""

import importlib.util
import json
import zipfile
from pathlib import Path

import pytest

from bundler.size import apps
from tests.support.commands import run
from tests.support.paths import ROOT

pytestmark = pytest.mark.usefixtures("inside")
FIXTURES = ROOT / "tests/fixtures/1"
MODEL = FIXTURES / "exported.pte"
STORED = json.loads((FIXTURES / "sizes.json").read_text())["models"]["exported.pte"]
NAMES = [*STORED["operators"], *STORED["sample_operators"], "XnnpackBackend"]
RUNTIME = "executorch_prim::et_view.default"


def library(*names, without=None):
    return b"\x7fELF" + b"".join(f"XH00{name}\0".encode() for name in names if name != without)


def app(files):
    with zipfile.ZipFile("app.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return "app.zip"


def checks(path, status, model=MODEL):
    done = run("size", model, "--app", path, "--json", status=status)
    return json.loads(done.stdout)["models"][0]["app_checks"]


@pytest.mark.parametrize("folder", ["lib", "base/lib", "jni"])
def test_each_abi_is_judged_apart(folder):
    path = app(
        {
            f"{folder}/arm64-v8a/libexecutorch.so": library(RUNTIME, *NAMES),
            f"{folder}/x86_64/libexecutorch.so": library(RUNTIME, *NAMES, without="XnnpackBackend"),
        }
    )
    found = {check["abi"]: check["missing_backends"] for check in checks(path, 1)}
    assert found == {"arm64-v8a": [], "x86_64": ["XnnpackBackend"]}


@pytest.mark.parametrize(
    ("absent", "words"),
    [
        ("aten::index.Tensor_out", "lacks: aten::index.Tensor_out."),
        ("aten::div.out", "lacks what only the samples need: aten::div.out."),
    ],
)
def test_a_longer_name_is_another_kernel(absent, words):
    Path("lib.so").write_bytes(library(RUNTIME, f"{absent}_mode", *NAMES, without=absent))
    assert words in run("size", MODEL, "--app", "lib.so", status=1).stdout


def test_names_are_found_across_pieces(monkeypatch):
    monkeypatch.setattr(apps, "_PIECE", 7)
    Path("lib.so").write_bytes(library(RUNTIME, *NAMES))
    assert "OK: nothing missing" in run("size", MODEL, "--app", "lib.so").stdout


@pytest.mark.parametrize(
    ("name", "marks", "status"),
    [
        ("lib/x86/libkernels.so", ["libexecutorch.so"], 0),
        ("lib/x86/libother.so", [], 1),
        ("lib/x86/libtorch.so", ["executorch", "aten::relu(Tensor self) -> Tensor"], 1),
        ("assets/lib/x86/libkernels.so", ["libexecutorch.so"], 1),
    ],
)
def test_only_installed_libraries_of_executorch_count(name, marks, status):
    path = app({"lib/x86/libexecutorch.so": library(RUNTIME), name: library(*marks, *NAMES)})
    (check,) = checks(path, status)
    assert bool(check["missing_operators"]) == bool(status)


@pytest.mark.parametrize(
    ("model", "marks"),
    [
        (MODEL, []),
        (MODEL, [RUNTIME, "aten::relu(Tensor self) -> Tensor"]),
        (FIXTURES / "exported.ptl", [RUNTIME]),
    ],
)
def test_a_library_that_does_not_tell_is_no_pass(model, marks):
    Path("lib.so").write_bytes(library(*marks, *NAMES))
    done = run("size", model, "--app", "lib.so", status=1)
    assert "FAILED: the app could not be checked" in done.stdout


def test_the_libraries_of_executorchs_own_wheel():
    root = Path(next(iter(importlib.util.find_spec("executorch").submodule_search_locations)))
    files = {
        f"lib/host/{name}": (root / "lib" / name).read_bytes()
        for name in ("libexecutorch.so", "libexecutorch_kernels_optimized.so")
    }
    (check,) = checks(app(files), 1)
    assert check["missing_operators"] == []
    assert check["missing_backends"] == ["XnnpackBackend"]
    files["lib/host/libxnn.so"] = (root / "lib/libexecutorch_backend_xnnpack.so").read_bytes()
    checks(app(files), 0)


def test_what_is_no_app_is_refused():
    def refusal(path, *more):
        return run("size", MODEL, "--app", path, *more, status=2).output

    assert "is not an APK" in refusal(MODEL)
    assert "absent.apk" in refusal("absent.apk")
    assert "no native library" in refusal(app({"classes.dex": b"dex"}))
    Path("cut.apk").write_bytes(Path("app.zip").read_bytes()[:-10])
    assert "cut short" in refusal("cut.apk")
