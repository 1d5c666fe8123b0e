"""This machine, through Python or through the native runner."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from inflaters.errors import DeviceError
from mobile_runtime.host.devices.base import FACTS_SCRIPT, Launch
from mobile_runtime.worker.native.platforms import NAME, PORTABLE, cached_runner, this_platform

WORKER = "serve" if sys.platform == "linux" else "relay"
_ARM64 = ("aarch64-android", "aarch64-linux")  # where the portable runner works


def find_runner(given: Path | None, target: str, device: str) -> Path:
    """Return the runner's path for a `target` such as x86_64-linux. `given` is it or its folder."""
    if given:
        places = [given / NAME if given.is_dir() else given]
    else:  # one that was built for the platform is closer to what its apps run
        places = [cached_runner(target), *([cached_runner(PORTABLE)] if target in _ARM64 else [])]
    for path in places:
        if path.is_file():
            return path.absolute()
    build = f"Run `model-bundler runner build{_build_flags(target)}`"
    if given:
        raise DeviceError(f"There is no runner at {places[0]}. {build}.")
    if target.endswith("-windows"):
        raise DeviceError("The native runner does not run on Windows. Use --device local.")
    raise DeviceError(
        f"{device} needs the native runner for {target}. {build}, or name one with --runner."
    )


def _build_flags(target: str) -> str:
    if target == this_platform():
        return ""
    return " --arm64" if target in _ARM64 else " --toolchain FILE --executorch/--libtorch FOLDER"


class Local:
    name, native = "local", False

    def prepare(self, files: list[str]) -> Launch:
        python = [sys.executable, "-P", "-m"]
        command = [*python, f"mobile_runtime.worker.{WORKER}"]
        template = [*python, "mobile_runtime.worker.template"] if WORKER == "serve" else []
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        return Launch(command, {file: file for file in files}, environment, template)

    def facts(self) -> str:
        try:
            said = subprocess.run(["sh", "-c", FACTS_SCRIPT], capture_output=True).stdout
        except OSError:  # Windows has no sh
            return f"cpu={platform.processor()}"
        return said.decode(errors="replace")

    def check_connection(self) -> None:
        """Do nothing, as a local device has no connection to lose."""


class Native(Local):
    name, native = "native", True

    def __init__(self, runner: Path | None) -> None:
        self._runner = runner

    def prepare(self, files: list[str]) -> Launch:
        runner = find_runner(self._runner, this_platform(), self.name)
        return Launch([str(runner), "--worker"], {file: os.path.abspath(file) for file in files})
