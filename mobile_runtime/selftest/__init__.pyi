# The door: what `bundler` may import from here.
from .families import Family, families
from .judges import outputs_to_judge, program_for, takes_any_float
from .outputs import HostOnlyError
from .program import Buffer, Instruction, Op, Program, Slice, constant

__all__ = [
    "Buffer",
    "Family",
    "HostOnlyError",
    "Instruction",
    "Op",
    "Program",
    "Slice",
    "constant",
    "families",
    "outputs_to_judge",
    "program_for",
    "takes_any_float",
]
