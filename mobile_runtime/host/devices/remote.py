"""A device behind a shell. It keeps what it was sent, and is sent only what has changed."""

import hashlib
import os
import re
import subprocess
from pathlib import Path, PurePosixPath
from shlex import quote
from typing import IO

from inflaters.errors import DeviceError
from inflaters.units import format_bytes
from mobile_runtime.host.devices.base import FACTS_SCRIPT, Launch
from mobile_runtime.host.devices.local import find_runner
from mobile_runtime.host.devices.shells import Shell
from mobile_runtime.worker.native.platforms import platform_name

_PATIENCE = 120  # seconds for a command, and for each further 50 MB that it reads or sends
_DONE = "model-bundler-done"


class Remote:
    native = True

    def __init__(self, name: str, shell: Shell, runner: Path | None) -> None:
        self.name, self._shell, self._runner = name, shell, runner
        self._reached = False
        self._sent: set[tuple[Path, int]] = set()

    def prepare(self, files: list[str]) -> Launch:
        survey = (
            f"mkdir -p {self._shell.folder} && cd {self._shell.folder} && pwd && uname -m && "
            "if [ -d /system/bin ]; then echo android; else uname -s; fi"
        )
        *_, root, machine, system = self._run(survey).splitlines()
        runner = find_runner(self._runner, platform_name(machine, system), self.name)
        # Kept apart, as another runner would load the portable one's libc.
        portable = any(runner.parent.glob("lib/ld-linux*"))
        home = PurePosixPath(root, "portable-runner" if portable else "runner")
        places = {runner: home / runner.name}
        places |= {lib: home / "lib" / lib.name for lib in sorted(runner.parent.glob("lib/*"))}
        paths = {}
        for file in files:  # a place for each, which its next version takes over
            origin = os.fsencode(os.path.abspath(file))
            folder = hashlib.sha256(origin).hexdigest()[:8]
            places[Path(file)] = PurePosixPath(root, folder, Path(file).name)
            paths[file] = str(places[Path(file)])
        self._update(places)
        start = f"LD_LIBRARY_PATH={quote(str(home / 'lib'))} exec {quote(str(places[runner]))}"
        return Launch(self._shell.command(f"{start} --worker"), paths)

    def facts(self) -> str:
        return self._run(FACTS_SCRIPT)

    def check_connection(self) -> None:
        self._run("true")

    def _update(self, places: dict[Path, PurePosixPath]) -> None:
        places = {file: place for file, place in places.items() if _version(file) not in self._sent}
        if not places:
            return
        sums = (
            f"(sha256sum < {quote(str(there))}) 2>/dev/null || echo none"
            for there in places.values()
        )
        theirs = self._run("\n".join(sums), size=sum(map(os.path.getsize, places))).splitlines()
        for (file, place), line in zip(places.items(), theirs[-len(places) :], strict=True):
            with file.open("rb") as content:
                digest = hashlib.file_digest(content, "sha256").hexdigest()
            if not line.startswith(digest):
                self._send(file, place)
            self._sent.add(_version(file))

    def _send(self, file: Path, place: PurePosixPath) -> None:
        size, target, part = os.path.getsize(file), quote(str(place)), quote(f"{place}.part")
        make_room = f"mkdir -p {quote(str(place.parent))} && rm -f {target}"
        keep = (
            f"[ $(wc -c < {part}) -eq {size} ] && chmod 755 {part} && mv {part} {target} "
            f"|| {{ rm -f {part}; false; }}"
        )
        push = self._shell.push(file, f"{place}.part")
        if push is None:
            with file.open("rb") as content:
                self._run(f"{make_room} && cat > {part} && {keep}", content, size)
            return
        self._run(make_room)
        pushed = self._call(push, None, size)
        if pushed.returncode:
            self._run(f"rm -f {part}")  # which raises if the device is gone
            raise self._error(pushed.stdout + pushed.stderr, size, connected=True)
        self._run(keep, size=size)

    def _run(self, script: str, stdin: IO[bytes] | None = None, size: int = 0) -> str:
        # The last line tells a script that failed from a connection that did.
        done = self._call(self._shell.command(f"(\n{script}\n)\necho {_DONE} $?"), stdin, size)
        output, finished, status = done.stdout.decode(errors="replace").rpartition(_DONE)
        self._reached |= bool(finished)
        if finished and status.strip() == "0":
            return output
        raise self._error(done.stderr, size, connected=bool(finished))

    def _call(
        self, command: list[str], stdin: IO[bytes] | None, size: int
    ) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                command,
                stdin=stdin or subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE * (1 + size / 50e6),
            )
        except FileNotFoundError:
            raise DeviceError(f"{self.name} needs `{command[0]}` on PATH. Install it.") from None
        except subprocess.TimeoutExpired:
            raise DeviceError(f"{self.name} does not answer. {self._shell.remedies['']}") from None

    def _error(self, complaint: bytes, size: int, connected: bool) -> DeviceError:
        said = complaint.decode(errors="replace")
        lines = [line.strip() for line in said.splitlines() if line.strip() and line[0] != "*"]
        last = next(
            (line for line in lines if re.match("adb:|error:", line)),
            (lines or ["no reason given"])[-1],
        )
        if "No space left" in said or "quota exceeded" in said:
            return DeviceError(
                f"{self.name} is full, and needs {format_bytes(size)} more. Free some space there; "
                f"our own files are in {self._shell.folder}."
            )
        if connected:
            return DeviceError(
                f"{self.name} cannot take our files ({last}). Check its folder's rights."
            )
        remedy = next(words for sign, words in self._shell.remedies.items() if sign in said)
        what = "was lost halfway" if self._reached else "cannot be reached"
        return DeviceError(f"{self.name} {what} ({last.rstrip('.')}). {remedy}")


def _version(file: Path) -> tuple[Path, int]:
    return file, file.stat().st_mtime_ns
