"""Reaching a shell on another machine, through the user's own adb or ssh."""

import shlex
import urllib.parse
from pathlib import Path
from typing import Protocol

from inflaters.errors import InvalidValueError


class Shell(Protocol):
    folder: str  # for our files, as an expression of that shell
    remedies: dict[str, str]  # by what the tool says when it cannot connect

    def command(self, script: str) -> list[str]:
        """Runs `script` there, passing on stdin, stdout and the exit status."""

    def push(self, file: Path, place: str) -> list[str] | None:
        """Return a command that copies a file there, or None if `command`'s stdin can carry it."""


class Adb:
    def __init__(self, serial: str) -> None:
        self._choice = ["-s", serial] if serial else []
        self.folder = "/data/local/tmp/model-bundler"
        self.remedies = {
            "unauthorized": "Unlock the phone, and allow USB debugging when it asks.",
            "more than one": "Choose one from `adb devices` with --device adb:SERIAL.",
            "permissions": "Give your user access to the USB device, with a udev rule.",
            "": "Connect it, and check that `adb devices` lists it.",
        }

    def command(self, script: str) -> list[str]:
        return ["adb", *self._choice, "shell", "-T", script]  # exec-out would lose the status

    def push(self, file: Path, place: str) -> list[str]:
        # On Windows, `adb shell` reads its stdin as text: it drops CRs, and stops at Ctrl-Z.
        return ["adb", *self._choice, "push", str(file.resolve()), place]


class Ssh:
    def __init__(self, url: str) -> None:
        try:
            parts = urllib.parse.urlsplit(url)
            port = ["-p", str(parts.port)] if parts.port else []
        except ValueError as error:
            raise InvalidValueError(f"{url} is no address ({error}). Check its port.") from None
        if not parts.hostname or parts.password:
            raise InvalidValueError("Write an ssh device as ssh://[USER@]HOST[:PORT][/FOLDER].")
        user = ["-l", urllib.parse.unquote(parts.username)] if parts.username else []
        start = parts.netloc.lower().rindex(parts.hostname.lower())  # aliases keep their case
        self._target = [*port, *user, "--", parts.netloc[start : start + len(parts.hostname)]]
        folder = urllib.parse.unquote(parts.path).rstrip("/")
        self.folder = shlex.quote(folder) if folder else '"$HOME"/.cache/model-bundler/device'
        self.remedies = {
            "Permission denied": "Set up a key, so that ssh logs in without asking.",
            "Host key": "Log in once with ssh, to check and accept its key.",
            "": "Check that it is on, and that ssh reaches it.",
        }

    def command(self, script: str) -> list[str]:
        options = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=5")
        flags = [word for option in options for word in ("-o", option)]
        # The login shell there may be of any kind.
        return ["ssh", "-T", *flags, *self._target, f"sh -c {shlex.quote(script)}"]

    def push(self, file: Path, place: str) -> None:
        return None
