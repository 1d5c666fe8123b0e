"""`runner build` on other layouts and systems. No NDK or Mac is at hand, so these are stand-ins."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import bundler
import mobile_runtime
from mobile_runtime.worker.native.build import build_runner
from tests.support.commands import run
from tests.support.hosts import linux_only
from tests.support.paths import FIXTURES

WHEEL = Path(importlib.util.find_spec("executorch").submodule_search_locations[0])
# The targets that ExecuTorch's install exports, each over the wheel's library of the same purpose.
TARGETS = {
    "executorch": "executorch",
    "extension_module_static": "executorch",
    "extension_threadpool": "executorch_threadpool",
    "executorch_backends": "executorch_backend_xnnpack",
    "executorch_kernels": "executorch_kernels_optimized",
}
ARM64, ARM32 = 183, 40  # as ELF numbers them


def written(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def elf(machine):
    return b"\x7fELF".ljust(18, b"\0") + machine.to_bytes(2, "little")


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """A runner on ExecuTorch's CMake package, built for a system that is not Linux."""
    root = tmp_path_factory.mktemp("installed")
    (root / "include/executorch").mkdir(parents=True)
    for name in ("runtime", "extension"):  # an install has no headers of devtools
        (root / "include/executorch" / name).symlink_to(WHEEL / "include/executorch" / name)
    written(root / "lib/libexecutorch_core.a", b"!<arch>\n")
    package = "".join(
        f"add_library({target} INTERFACE IMPORTED)\n"
        f'target_link_libraries({target} INTERFACE "-Wl,--no-as-needed,{WHEEL}/lib/lib{name}.so"'
        f' "-Wl,-rpath,{WHEEL}/lib")\n'
        for target, name in TARGETS.items()
    )
    written(root / "lib/cmake/ExecuTorch/executorch-config.cmake", package.encode())
    for header in ("malloc.h", "sys/prctl.h"):
        written(root / "absent" / header, b"#error only Linux has this header\n")
    flags = f"CMAKE_CXX_FLAGS=-U__linux__ -I{root / 'absent'} -Werror"
    run("runner", "build", "--executorch", root, "-D", flags, "-o", root / "runner")
    return {"device": "native", "runner": root / "runner"}


@pytest.mark.slow
@pytest.mark.compiler
def test_a_cmake_package_gives_a_runner_that_verifies_and_times(elsewhere):
    result = mobile_runtime.verify(FIXTURES / "exported.pte", **elsewhere)
    assert {row.status for row in result.results} == {"ok"}
    assert result.machines[0].runtime == "executorch (own build)"
    quick = {"runs": 2, "processes": 1, "profile": True}
    row = mobile_runtime.benchmark(FIXTURES / "exported.pte", **quick, **elsewhere).results[0]
    assert not row.operators
    assert row.peak_memory_bytes is None


@pytest.mark.slow
@pytest.mark.compiler
def test_a_system_that_cannot_pin_says_so(elsewhere):
    with pytest.raises(bundler.Error, match="leave out --cpus"):
        mobile_runtime.benchmark(FIXTURES / "exported.pte", cpus=[0], **elsewhere)


@pytest.mark.compiler
@linux_only("it builds an ELF library")
def test_an_unpacked_aar_gives_its_headers_and_libraries(tmp_path):
    aar, folder = tmp_path / "aar", tmp_path / "runner"
    written(aar / "headers/torch/csrc/api/include/torch/version.h", b"int minor_version();")
    written(aar / "jni/arm64-v8a/libpytorch_jni_lite.so", elf(ARM64))
    written(aar / "jni/x86_64/libfbjni.so", b"fbjni")
    library = [
        "-o",
        aar / "jni/x86_64/libpytorch_jni_lite.so",
        "-Wl,-soname,libpytorch_jni_lite.so",
    ]
    source = b"int minor_version() { return 13; }"
    subprocess.run(["c++", "-shared", "-xc++", "-", *library], input=source, check=True)
    source = b"#include <torch/version.h>\nint main() { return minor_version(); }"
    flags = ["-D", f"PROGRAM={written(tmp_path / 'program.cpp', source)}"]
    own = written(folder / "lib/libmine.so")
    stale = written(folder / "lib/libc.so.6")
    written(folder / ".model-bundler-libraries", stale.name.encode())

    run("runner", "build", "--libtorch", aar, "-D", "ANDROID_ABI=x86_64", *flags, "-o", folder)
    assert subprocess.run([folder / "model-bundler-runner"]).returncode == 13
    names = sorted(path.name for path in (folder / "lib").iterdir())
    assert names == ["libfbjni.so", own.name, "libpytorch_jni_lite.so"]

    done = run("runner", "build", "--libtorch", aar, "-D", "ANDROID_ABI=x86", status=2)
    assert "Choose one of arm64-v8a, x86_64" in done.stderr


@pytest.fixture
def arm32_libtorch(tmp_path):
    """What PyTorch's build_android.sh leaves unless it is told an ABI."""
    (tmp_path / "include/torch").mkdir(parents=True)
    written(tmp_path / "lib/libc10.a", b"!<arch>\n" + b" " * 60 + elf(ARM32))
    return tmp_path


@pytest.mark.compiler
def test_a_runtime_for_another_abi_is_refused(arm32_libtorch):
    flags = ("--libtorch", arm32_libtorch, "-D", "ANDROID_ABI=arm64-v8a")
    done = run("runner", "build", *flags, status=2)
    assert "is for armeabi-v7a, but this runner is for arm64-v8a" in done.stderr


@pytest.mark.compiler
def test_a_missing_cross_compiler_is_named_before_any_download():
    done = run("runner", "build", "--arm64", "-D", "CMAKE_CXX_COMPILER=absent-g++", status=2)
    assert "apt install g++-aarch64-linux-gnu" in done.stderr


@pytest.mark.compiler
def test_a_wheel_that_cannot_be_had_is_named(monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    flags = ("--engine", "executorch", "-D", "CMAKE_CXX_COMPILER=c++")
    done = run("runner", "build", "--arm64", *flags, status=2)
    assert "add --executorch FOLDER/executorch" in done.stderr


def test_windows_is_told_what_it_can_build(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(bundler.Error, match=r"does not run on Windows.*--arm64"):
        build_runner(engines=["lite"])
