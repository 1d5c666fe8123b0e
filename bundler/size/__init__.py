"""Measures the size of a model file and its parts, without importing torch or running it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
