from .comparing import compare
from .errors import Error
from .loading import load
from .timing import benchmark
from .verification import verify

__all__ = ["Error", "benchmark", "compare", "load", "verify"]
