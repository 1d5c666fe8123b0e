# The door: what `bundler` may import from here.
from .agreement import compare_leaves
from .faults import FAULTS, fault_reasons
from .in_force import Tolerance, tolerances_in_force
from .judge import Judgement, judge_leaves
from .recording import Evidence
from .revising import with_tolerances
from .texts import parse_checks
from .tolerances import default_rtol

__all__ = [
    "FAULTS",
    "Evidence",
    "Judgement",
    "Tolerance",
    "compare_leaves",
    "default_rtol",
    "fault_reasons",
    "judge_leaves",
    "parse_checks",
    "tolerances_in_force",
    "with_tolerances",
]
