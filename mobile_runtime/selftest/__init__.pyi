# The door: what `bundler` may import from here.
from .families import merge_programs
from .judges import outputs_to_judge, program_for, takes_any_float
from .outputs import HostOnlyError
from .program import Buffer, Instruction, Op, Program, Slice, constant

__all__ = [
    "Buffer",
    "HostOnlyError",
    "Instruction",
    "Op",
    "Program",
    "Slice",
    "constant",
    "merge_programs",
    "outputs_to_judge",
    "program_for",
    "takes_any_float",
]
