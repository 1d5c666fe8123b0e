"""Reads a bundled model file and runs it. Nothing here changes a model."""

from inflaters.errors import Error
from mobile_runtime.loading import load
from mobile_runtime.timing import benchmark
from mobile_runtime.verification import verify

__all__ = ["Error", "benchmark", "load", "verify"]
