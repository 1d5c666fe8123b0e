# The door: what `bundler` may import from here.
from .judge import judge_leaves
from .revising import with_tolerances
from .texts import parse_checks
from .tolerances import default_rtol

__all__ = ["default_rtol", "judge_leaves", "parse_checks", "with_tolerances"]
