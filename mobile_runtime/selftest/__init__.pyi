# The door: what `bundler` may import from here.
from .judges import HostOnlyError, outputs_to_judge, program_for, takes_any_float
from .program import Buffer, Instruction, Op, Program, View

__all__ = [
    "Buffer",
    "HostOnlyError",
    "Instruction",
    "Op",
    "Program",
    "View",
    "outputs_to_judge",
    "program_for",
    "takes_any_float",
]
