from .api.benchmark import benchmark
from .api.compare import compare
from .api.load import load
from .api.verify import verify
from .support.errors import Error

__all__ = ["Error", "benchmark", "compare", "load", "verify"]
