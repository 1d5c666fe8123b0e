"""This machine, through Python or through the native runner."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from inflaters.errors import DeviceError
from mobile_runtime.host.devices.base import FACTS_SCRIPT, Launch
from mobile_runtime.worker.native.build import NAME, cached_runner


def find_runner(given: Path | None, target: str, device: str) -> Path:
    """`given` may be the program or its folder. `target` is a platform, such as x86_64-linux."""
    path = cached_runner(target) if given is None else given / NAME if given.is_dir() else given
    if path.is_file():
        return path.absolute()
    if given:
        raise DeviceError(f"There is no runner at {path}. Run `model-bundler runner build`.")
    cross = "" if target == f"{platform.machine()}-linux" else " --libtorch ... --toolchain ..."
    raise DeviceError(
        f"{device} needs the native runner for {target}. "
        f"Run `model-bundler runner build{cross}`, or name one with --runner."
    )


class Local:
    name, native = "local", False

    def prepare(self, files: list[str]) -> Launch:
        command = [sys.executable, "-P", "-m", "mobile_runtime.worker.serve"]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        return Launch(command, {file: file for file in files}, environment)

    def facts(self) -> str:
        try:
            return subprocess.run(["sh", "-c", FACTS_SCRIPT], capture_output=True, text=True).stdout
        except OSError:
            return f"cpu={platform.processor()}"

    def check_connection(self) -> None:
        """There is none to lose."""


class Native(Local):
    name, native = "native", True

    def __init__(self, runner: Path | None) -> None:
        self._runner = runner

    def prepare(self, files: list[str]) -> Launch:
        runner = find_runner(self._runner, f"{platform.machine()}-linux", self.name)
        return Launch([str(runner), "--worker"], {file: os.path.abspath(file) for file in files})
