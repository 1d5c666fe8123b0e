# The door: what `bundler` may import from here.
from .devices.table import Devices, parse_devices
from .executors import Executor, InProcess, chosen_keys
from .jobs import Job, Subject, open_subject
from .on_device import OnDevice

__all__ = [
    "Devices",
    "Executor",
    "InProcess",
    "Job",
    "OnDevice",
    "Subject",
    "chosen_keys",
    "open_subject",
    "parse_devices",
]
