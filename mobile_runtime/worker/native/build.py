"""Builds the native runner with CMake, and finds built ones again."""

import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from inflaters.errors import InvalidValueError, MissingFileError
from mobile_runtime.support.extras import require_executorch
from mobile_runtime.support.files import make_folder, reading, replacing

NAME = "model-bundler-runner"
_SOURCES = Path(__file__).parent
_MACHINES = {3: "i686", 40: "armv7l", 62: "x86_64", 183: "aarch64"}  # ELF's numbers, uname's names
_NEEDED = re.compile(
    r"lib(torch_cpu|c10|gomp|omp|arm_compute|openblas|gfortran|nvpl).*\.so"
    r"|libexecutorch(_kernels_optimized|_kernels_quantized|_backend_xnnpack|_threadpool|_etdump)?\.so"
)


def cached_runner(platform: str) -> Path:
    """Return the usual place of the runner for a platform, such as aarch64-android."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "model-bundler" / "runners" / platform / NAME


def build_runner(
    libtorch: Path | None = None,
    toolchain: Path | None = None,
    folder: Path | None = None,
    defines: Sequence[str] = (),
    engines: Sequence[str] = (),
    executorch: Path | None = None,
) -> Path:
    """Build the runner, and return its path. Its libraries are linked into lib/ beside it.

    Without `engines`, it gets those whose folder is named, or else all that are installed.
    """
    named = {"lite": libtorch, "executorch": executorch}
    engines = [*engines, *(engine for engine, root in named.items() if root)]
    if not engines:
        engines = ["lite", "executorch"] if importlib.util.find_spec("executorch") else ["lite"]
    settings: dict[str, object] = {"CMAKE_BUILD_TYPE": "Release"}
    libraries: list[Path] = []
    if "lite" in engines:
        root = (libtorch or _installed("torch")).resolve()
        settings |= _lite_settings(root)
        libraries += [*root.glob("lib/*"), *root.parent.glob("torch.libs/*")]
    if "executorch" in engines:
        if not executorch:
            require_executorch("This engine")
        root = (executorch or _installed("executorch")).resolve()
        settings |= _executorch_settings(root)
        libraries += root.glob("lib/*")
    if not shutil.which("cmake"):
        raise MissingFileError("Building the runner needs CMake and a C++ compiler. Install them.")
    if toolchain:
        reading(toolchain).close()
        settings["CMAKE_TOOLCHAIN_FILE"] = toolchain.resolve()
    flags = [f"-D{key}={value}" for key, value in settings.items()] + [f"-D{d}" for d in defines]
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as scratch:
        _cmake("-S", str(_SOURCES), "-B", scratch, *flags)
        _cmake("--build", scratch, "--parallel", "3")
        program = Path(scratch, NAME).read_bytes()
        built = {path.name: path.read_bytes() for path in Path(scratch).glob("libengine_*.so")}
    target = folder / NAME if folder else cached_runner(_platform(program))
    _install(target, program, built, [path for path in libraries if _NEEDED.match(path.name)])
    return target


def _install(target: Path, program: bytes, engines: dict[str, bytes], links: list[Path]) -> None:
    """Put the runner in place. Nothing that the old one needs goes before that."""
    folder = target.parent / "lib"
    make_folder(folder)
    for library in links:
        link = folder / library.name
        if link.is_symlink() or not link.exists():
            draft = link.with_name(f".{link.name}.part")
            draft.unlink(missing_ok=True)
            draft.symlink_to(library)
            draft.replace(link)
    for path, content in {**{folder / n: x for n, x in engines.items()}, target: program}.items():
        with replacing(path) as file:
            file.write(content)
            os.chmod(file.name, 0o755)
    current = {*engines, *(library.name for library in links)}
    for old in folder.iterdir():
        ours = old.match("libengine_*.so") or (old.is_symlink() and _NEEDED.match(old.name))
        if ours and old.name not in current:
            old.unlink()


def _installed(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise MissingFileError(f"{package} is not installed. Install it, or name its folder.")
    return Path(next(iter(spec.submodule_search_locations)))


def _lite_settings(root: Path) -> dict[str, object]:
    library = next((path for path in sorted(root.glob("lib/libc10.*")) if path.is_file()), None)
    if library is None or not (root / "include/torch").is_dir():
        raise InvalidValueError(
            f"{root} is no libtorch. Name the folder that has include/torch and lib/libc10 in it."
        )
    modern = re.search(rb"_ZN3c105ErrorC\w*__cxx11", library.read_bytes())
    # From 2.14 on, torch's own headers need C++20.
    header = root / "include/c10/util/intrusive_ptr.h"
    standard = 20 if header.is_file() and b"operator<=>" in header.read_bytes() else 17
    return {
        "TORCH_ROOT": root,
        "TORCH_CXX11_ABI": int(bool(modern)),
        "CMAKE_CXX_STANDARD": standard,
    }


def _executorch_settings(root: Path) -> dict[str, object]:
    if not (root / "lib/libexecutorch.so").is_file() or not (root / "include/executorch").is_dir():
        raise InvalidValueError(
            f"{root} is no ExecuTorch with shared libraries. Name the folder that has "
            "include/executorch and lib/libexecutorch.so in it, as its wheel does."
        )
    wheels = importlib.metadata.distributions(name="executorch", path=[str(root.parent)])
    version = next((wheel.version for wheel in wheels), "(own build)")
    return {"EXECUTORCH_ROOT": root, "EXECUTORCH_VERSION": version}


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
            f"The runner did not build. Check that the toolchain fits the runtime.\n{shown}"
        )
