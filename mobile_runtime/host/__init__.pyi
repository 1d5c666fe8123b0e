# The door: what `bundler` may import from here.
from .decoding import Generator, default_methods, stated_ends
from .devices.table import Devices, parse_devices
from .eager import EagerModel, eager_trials
from .executors import Executor, InProcess, chosen_keys
from .jobs import Again, Job, Subject, open_subject
from .logits import longest_text, token_logits
from .on_device import OnDevice
from .sessions import CallError, Session
from .shared import shared_imports

__all__ = [
    "Again",
    "CallError",
    "Devices",
    "EagerModel",
    "Executor",
    "Generator",
    "InProcess",
    "Job",
    "OnDevice",
    "Session",
    "Subject",
    "chosen_keys",
    "default_methods",
    "eager_trials",
    "longest_text",
    "open_subject",
    "parse_devices",
    "shared_imports",
    "stated_ends",
    "token_logits",
]
