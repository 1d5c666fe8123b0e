from .api.benchmark import benchmark
from .api.compare import compare
from .api.load import load
from .api.runtime_limits import RuntimeLimits
from .api.verify import verify
from .support.errors import Error

__all__ = ["Error", "RuntimeLimits", "benchmark", "compare", "load", "verify"]
