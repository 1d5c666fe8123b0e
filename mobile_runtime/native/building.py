"""Builds the native runner with CMake, and finds built ones again."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from inflaters.errors import InvalidValueError, MissingFileError
from mobile_runtime.files import reading, replacing

NAME = "model-bundler-runner"
_SOURCES = Path(__file__).parent
_MACHINES = {3: "i686", 40: "armv7l", 62: "x86_64", 183: "aarch64"}  # ELF's numbers, uname's names
_NEEDED = re.compile(r"lib(torch_cpu|c10|gomp|omp|arm_compute|openblas|gfortran|nvpl).*\.so")


def cached_runner(platform: str) -> Path:
    """Where the runner for a platform, such as aarch64-android, is kept by default."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "model-bundler" / "runners" / platform / NAME


def build_runner(
    libtorch: Path | None = None,
    toolchain: Path | None = None,
    folder: Path | None = None,
    defines: Sequence[str] = (),
) -> Path:
    """Returns the program. The libraries that it needs are linked into lib/ beside it."""
    root = (libtorch or _installed_torch()).resolve()
    library = next((path for path in sorted(root.glob("lib/libc10.*")) if path.is_file()), None)
    if library is None or not (root / "include/torch").is_dir():
        raise InvalidValueError(
            f"{root} is no libtorch. Name the folder that has include/torch and lib/libc10 in it."
        )
    if not shutil.which("cmake"):
        raise MissingFileError("Building the runner needs CMake and a C++ compiler. Install them.")
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "TORCH_ROOT": root,
        "TORCH_CXX11_ABI": int(bool(re.search(rb"_ZN3c105ErrorC\w*__cxx11", library.read_bytes()))),
    }
    if toolchain:
        reading(toolchain).close()
        settings["CMAKE_TOOLCHAIN_FILE"] = toolchain.resolve()
    flags = [f"-D{key}={value}" for key, value in settings.items()] + [f"-D{d}" for d in defines]
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as scratch:
        _cmake("-S", str(_SOURCES), "-B", scratch, *flags)
        _cmake("--build", scratch)
        program = Path(scratch, NAME).read_bytes()
    target = folder / NAME if folder else cached_runner(_platform(program))
    (target.parent / "lib").mkdir(parents=True, exist_ok=True)
    for stale in target.parent.glob("lib/*"):
        if stale.is_symlink() and _NEEDED.match(stale.name):
            stale.unlink()
    for path in [*root.glob("lib/*"), *root.parent.glob("torch.libs/*")]:
        if _NEEDED.match(path.name) and not (target.parent / "lib" / path.name).exists():
            (target.parent / "lib" / path.name).symlink_to(path)
    with replacing(target) as file:
        file.write(program)
    target.chmod(0o755)
    return target


def _installed_torch() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise MissingFileError("torch is not installed. Install it, or pass --libtorch.")
    return Path(spec.origin).parent


def _platform(program: bytes) -> str:
    machine = _MACHINES.get(int.from_bytes(program[18:20], "little"), "unknown")
    return f"{machine}-{'android' if b'/system/bin/linker' in program[:4096] else 'linux'}"


def _cmake(*arguments: str) -> None:
    done = subprocess.run(["cmake", *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = (done.stdout + done.stderr).splitlines()
        first = next(
            (
                i
                for i, line in enumerate(lines)
                if re.search(r"(?i)\berror|wrong format|undefined|cannot find", line)
            ),
            0,
        )
        shown = "\n".join(line[:300] for line in lines[first : first + 6])
        raise InvalidValueError(
            f"The runner did not build. Check that the toolchain fits libtorch.\n{shown}"
        )
