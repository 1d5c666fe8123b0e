"""What the portable arm64 runner is made from: the published wheels, and a cross compiler."""

import importlib.metadata
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

from inflaters.errors import MissingFileError

COMPILER = "aarch64-linux-gnu-g++"
LITE_VERSION = "2.1.0"  # the last that was published for Android
_EXECUTORCH_VERSION = "1.5.1"  # where none is installed
# Only the C++ in a wheel is used, so the Python that it was built for does not matter.
_TAGS = ("--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64")
_PYTHON = "--python-version=3.11"


def portable_settings(defines: Mapping[str, str], own_toolchain: bool) -> dict[str, object]:
    if own_toolchain:
        return {"PORTABLE": "ON"}
    compiler = defines.get("CMAKE_CXX_COMPILER", COMPILER)
    if not shutil.which(compiler):
        raise MissingFileError(
            f"--arm64 needs the cross compiler {compiler}. On Debian and Ubuntu, run "
            "`sudo apt install g++-aarch64-linux-gnu`. Elsewhere, name a GCC for arm64 Linux "
            "with -D CMAKE_CXX_COMPILER=PATH."
        )
    return {
        "PORTABLE": "ON",
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_CXX_COMPILER": compiler,
    }


def fetch_wheel(package: str, folder: Path) -> Path:
    """Download torch or executorch for arm64 with pip. Return the package's unpacked folder."""
    wanted = f"{package}=={_version(package)}"
    download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", *_TAGS, _PYTHON]
    done = subprocess.run(
        [sys.executable, "-m", "pip", *download, "--dest", str(folder), wanted],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        said = done.stderr.strip().splitlines()
        reason = next((line for line in said if line.startswith("ERROR")), "".join(said[-1:]))
        flag = "--libtorch" if package == "torch" else "--executorch"
        raise MissingFileError(
            f"pip could not download {wanted} for arm64 ({reason}). Check the network, or unzip "
            f"its manylinux aarch64 wheel yourself and add {flag} FOLDER/{package}."
        )
    used = (f"{package}/include/", f"{package}/lib/", f"{package}.libs/", f"{package}-")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(used)])
    return folder / package


def _version(package: str) -> str:
    if package == "torch":
        return LITE_VERSION
    try:  # a program runs best on the release that exported it
        return importlib.metadata.version(package).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return _EXECUTORCH_VERSION
