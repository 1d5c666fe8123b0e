"""Devices by the names that users give them, and work on several at once."""

import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from inflaters.errors import Error, InvalidValueError
from mobile_runtime.host.devices.base import Device
from mobile_runtime.host.devices.local import Local, Native
from mobile_runtime.host.devices.remote import Remote
from mobile_runtime.host.devices.shells import Adb, Ssh
from mobile_runtime.support.files import PathLike, as_path
from mobile_runtime.wire.results import DeviceFailure

T = TypeVar("T")
Devices = str | Sequence[str]


def parse_devices(given: Devices, runner: PathLike | None) -> list[Device]:
    several = isinstance(given, Iterable | None) and not isinstance(given, str)
    names = dict.fromkeys(map(str, given or ["local"]) if several else [str(given)])
    program = None if runner is None else as_path(runner)
    if program and list(names) == ["local"]:
        raise InvalidValueError("The device local uses no runner. Add --device native.")
    return [_parse(name, program) for name in names]


def _parse(name: str, runner: Path | None) -> Device:
    if name == "local":
        return Local()
    if name == "native":
        return Native(runner)
    if str(name).partition(":")[0] == "adb":
        return Remote(name, Adb(name.partition(":")[2]), runner)
    if str(name).startswith("ssh://"):
        return Remote(name, Ssh(name), runner)
    raise InvalidValueError(
        f"{name!r} is no device. Use local, native, adb, adb:SERIAL or ssh://[USER@]HOST[:PORT]."
    )


def on_each(
    devices: Sequence[Device], work: Callable[[Device], T]
) -> tuple[list[T], list[DeviceFailure]]:
    """Do the work on each device, remote ones side by side. Raise only if every device fails."""
    outcomes: dict[str, T] = {}
    errors: dict[str, Exception] = {}

    def attempt(device: Device) -> None:
        try:
            outcomes[device.name] = work(device)
        except Exception as error:  # raised again below, in the caller's thread
            errors[device.name] = error

    remote = [device for device in devices if isinstance(device, Remote) and len(devices) > 1]
    threads = [threading.Thread(target=attempt, args=[device], daemon=True) for device in remote]
    for thread in threads:
        thread.start()
    for device in devices:  # one after another, as these share this machine's cores
        if device not in remote:
            attempt(device)
    for thread in threads:
        thread.join()
    failed = {device.name: errors[device.name] for device in devices if device.name in errors}
    for error in failed.values():
        if not isinstance(error, Error):
            raise error
    if not outcomes:
        first, *others = failed.values()
        raise type(first)("\n".join(map(str, failed.values()))) if others else first
    failures = [DeviceFailure(device=name, message=str(error)) for name, error in failed.items()]
    return [outcomes[device.name] for device in devices if device.name in outcomes], failures
