# The door: what `bundler` may import from here.
from .devices.table import Devices, parse_devices
from .executors import Executor, InProcess, chosen_keys
from .jobs import Job, Subject, open_subject
from .on_device import OnDevice
from .sessions import CallError, Session

__all__ = [
    "CallError",
    "Devices",
    "Executor",
    "InProcess",
    "Job",
    "OnDevice",
    "Session",
    "Subject",
    "chosen_keys",
    "open_subject",
    "parse_devices",
]
