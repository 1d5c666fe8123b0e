# The door: what `bundler` may import from here.
from .faults import FAULTS, fault_reasons
from .in_force import Tolerance, tolerances_in_force
from .judge import judge_leaves
from .revising import with_tolerances
from .texts import parse_checks
from .tolerances import default_rtol

__all__ = [
    "FAULTS",
    "Tolerance",
    "default_rtol",
    "fault_reasons",
    "judge_leaves",
    "parse_checks",
    "tolerances_in_force",
    "with_tolerances",
]
