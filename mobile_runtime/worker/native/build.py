"""Builds the native runner with CMake, and puts it in place with its libraries."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from inflaters.errors import InvalidValueError, MissingFileError
from mobile_runtime.support.extras import require_executorch
from mobile_runtime.support.files import make_folder, reading, replacing
from mobile_runtime.support.progress import Progress, silent
from mobile_runtime.worker.native import platforms
from mobile_runtime.worker.native.platforms import NAME
from mobile_runtime.worker.native.portable import fetch_wheel, portable_settings
from mobile_runtime.worker.native.runtimes import (
    Runtime,
    executorch_runtime,
    lite_runtime,
    llm_kernels,
)

_SOURCES = Path(__file__).parent
_PACKAGES = {"lite": "torch", "executorch": "executorch"}
_LISTING = ".model-bundler-libraries"  # beside the runner: what in lib/ is ours to replace


def build_runner(
    libtorch: Path | None = None,
    toolchain: Path | None = None,
    folder: Path | None = None,
    defines: Sequence[str] = (),
    engines: Sequence[str] = (),
    executorch: Path | None = None,
    *,
    arm64: bool = False,
    progress: Progress = silent,
) -> Path:
    """Build the runner, and return its path. Its libraries are in lib/ beside it.

    Without `engines`, it gets those whose folder is named, or else all that are installed. With
    `arm64` it is the portable runner, which gets both, from downloaded wheels where none is named.
    """
    named = {"lite": libtorch, "executorch": executorch}
    if arm64 and not engines:
        engines = list(named)
    engines = [engine for engine, root in named.items() if root or engine in engines]
    if not engines:
        engines = list(named) if importlib.util.find_spec("executorch") else ["lite"]
    own = {re.split("[:=]", define)[0]: define.partition("=")[2] for define in defines}
    settings = _compiler_settings(toolchain, own, arm64)
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as scratch:
        runtimes, roots = [], {}
        for engine in engines:
            root, package = named[engine], _PACKAGES[engine]
            if arm64 and not root:
                progress(f"Downloading {package} for arm64")
                root = fetch_wheel(package, Path(scratch, package))
            root = roots[engine] = (root or _installed(package)).resolve()
            abi = own.get("ANDROID_ABI", "arm64-v8a")
            runtimes.append(
                lite_runtime(root, abi) if engine == "lite" else executorch_runtime(root)
            )
        if len(roots) > 1 and (kernels := llm_kernels(roots["executorch"], roots["lite"])):
            runtimes.append(kernels)
        for runtime in runtimes:
            settings |= runtime.settings
        settings |= _processor_settings(runtimes, own, arm64)
        progress("Compiling")
        made = _compile(Path(scratch, "build"), settings, defines)
        home = platforms.PORTABLE if arm64 else platforms.platform_of(made / NAME)
        target = folder / NAME if folder else platforms.cached_runner(home)
        libraries = [library for runtime in runtimes for library in runtime.libraries]
        copies, links = list(made.glob("lib/*")), libraries
        # The portable runner's folder is whole, for copying by hand. Links need rights on Windows.
        if arm64 or sys.platform == "win32":
            copies, links = copies + libraries, []
        _install(made / NAME, target, copies, links)
    return target


def _compiler_settings(
    toolchain: Path | None, defines: Mapping[str, str], arm64: bool
) -> dict[str, object]:
    if sys.platform == "win32" and not toolchain and not arm64:
        raise InvalidValueError(
            "The runner does not run on Windows. Build it for a phone or a board, with --arm64 or "
            "--toolchain, or use --device local."
        )
    if not shutil.which("cmake"):
        raise MissingFileError("Building the runner needs CMake and a C++ compiler. Install them.")
    settings: dict[str, object] = {"CMAKE_BUILD_TYPE": "Release"}
    if toolchain:
        reading(toolchain).close()
        settings["CMAKE_TOOLCHAIN_FILE"] = toolchain.resolve()
    if arm64:
        settings |= portable_settings(defines, own_toolchain=toolchain is not None)
    return settings


def _processor_settings(
    runtimes: Sequence[Runtime], defines: Mapping[str, str], arm64: bool
) -> dict[str, object]:
    """Make the NDK compile for the runtimes' processor, and refuse one that differs."""
    wanted = "arm64-v8a" if arm64 else defines.get("ANDROID_ABI", "").partition(" ")[0]
    for runtime in runtimes:
        abi = platforms.ANDROID_ABIS.get(platforms.machine_of(runtime.binary) or "", "")
        wanted = wanted or abi
        if abi and abi != wanted:
            raise InvalidValueError(
                f"{runtime.binary} is for {abi}, but this runner is for {wanted}. "
                f"Name a runtime that was built for {wanted}."
            )
    return {"ANDROID_ABI": wanted} if wanted else {}


def _installed(package: str) -> Path:
    if package == "executorch":
        require_executorch("This engine")
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise MissingFileError(f"{package} is not installed. Install it, or name its folder.")
    return Path(next(iter(spec.submodule_search_locations)))


def _compile(folder: Path, settings: Mapping[str, object], defines: Sequence[str]) -> Path:
    flags = [f"-D{key}={value}" for key, value in settings.items()] + [f"-D{d}" for d in defines]
    if sys.platform == "win32" and "CMAKE_GENERATOR" not in os.environ:
        flags += ["-G", "Ninja"]  # Visual Studio, the default, ignores the choice of a compiler
    _cmake("-S", str(_SOURCES), "-B", str(folder), *flags)
    _cmake(
        "--build", str(folder), "--parallel", os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or "3"
    )
    return folder


def _install(program: Path, target: Path, copies: Sequence[Path], links: Sequence[Path]) -> None:
    """Put the runner in place. Nothing that the old one needs goes before that."""
    folder, listing = target.parent / "lib", target.with_name(_LISTING)
    make_folder(folder)
    earlier = set(listing.read_text("utf-8").splitlines()) if listing.exists() else set()
    current = {library.name for library in copies}
    for library in links:
        link = folder / library.name
        users_own = link.exists() and not link.is_symlink() and link.name not in earlier
        if not users_own and link.name not in current:
            draft = link.with_name(f".{link.name}.part")
            draft.unlink(missing_ok=True)
            draft.symlink_to(library)
            draft.replace(link)
            current.add(link.name)
    for source, path in [*((file, folder / file.name) for file in copies), (program, target)]:
        if path.is_symlink() and path != target:
            path.unlink()  # or the copy would replace the library in an installed wheel
        with source.open("rb") as content, replacing(path) as file:
            shutil.copyfileobj(content, file)
            os.chmod(file.name, 0o755)
    for old in list(folder.iterdir()):
        if old.name in earlier - current:
            old.unlink()
    with replacing(listing) as file:
        file.write("\n".join(sorted(current)).encode())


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
