# The door: what `bundler` may import from here.
from .build import build_runner

__all__ = ["build_runner"]
