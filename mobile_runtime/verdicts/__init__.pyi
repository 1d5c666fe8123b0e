# The door: what `bundler` may import from here.
from .kinds import KINDS, NOT_STRICT, OUTCOMES, Allow, Area, Outcome, parse_allowed, worst
from .limits import Given, Limit, parse_limits, parse_share
from .reasons import Reason, about, passed, reason, sentence
from .verdict import BAD_INPUT, CHECK_FAILED, Verdict, VerdictError

__all__ = [
    "BAD_INPUT",
    "CHECK_FAILED",
    "KINDS",
    "NOT_STRICT",
    "OUTCOMES",
    "Allow",
    "Area",
    "Given",
    "Limit",
    "Outcome",
    "Reason",
    "Verdict",
    "VerdictError",
    "about",
    "parse_allowed",
    "parse_limits",
    "parse_share",
    "passed",
    "reason",
    "sentence",
    "worst",
]
