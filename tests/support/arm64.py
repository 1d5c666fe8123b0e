"""The lite runtimes that apps ship, cross-built for arm64 and run under qemu."""

import shlex
import subprocess
from pathlib import Path

from filelock import FileLock

from tests.support.commands import command
from tests.support.network import TOOLS

TOOLCHAIN = "set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)\n"
HEADERS_1_11 = Path(__file__).with_name("headers_1_11")
# x86 wheels have no XNNPACK, so an arm64 one does what optimize_for_mobile would.
OPTIMISER = """
#include <torch/csrc/jit/passes/xnnpack_rewrite.h>
#include <torch/csrc/jit/serialization/import.h>
int main(int, char** files) {
  torch::jit::optimizeForMobile(torch::jit::load(files[1]))._save_for_mobile(files[2]);
}
"""


def _built(factory, name, version, program=None):
    """Return a script that runs the runner, or another program. All test processes share it."""
    base = factory.getbasetemp()
    folder = (base.parent if base.name.startswith("popen-") else base) / f"{name}-{version}"
    emulated = folder / "emulated"
    with FileLock(f"{folder}.lock"):
        if emulated.exists():
            return emulated
        folder.mkdir(exist_ok=True)
        (folder / "arm64.cmake").write_text(TOOLCHAIN)
        flags = ["--libtorch", TOOLS / version / "torch", "--toolchain", folder / "arm64.cmake"]
        if version == "1.11.0":
            flags += ["-D", f"CMAKE_CXX_FLAGS=-I{shlex.quote(str(HEADERS_1_11))}"]
        if program:
            (folder / "program.cpp").write_text(program)
            flags += ["-D", f"PROGRAM={folder / 'program.cpp'}"]
        done = command("runner", "build", *flags, "-o", folder)
        assert done.returncode == 0, done.stderr
        words = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
        words += ["-E", f"LD_LIBRARY_PATH={folder}/lib", done.stdout.strip()]
        emulated.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        emulated.chmod(0o755)
    return emulated


def emulated_runner(factory, version):
    return _built(factory, "arm64", version)


def optimise_for_mobile(factory, source, target):
    subprocess.run([_built(factory, "optimiser", "1.13.1", OPTIMISER), source, target], check=True)
