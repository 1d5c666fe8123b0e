"""Stores sample inputs and outputs in a PyTorch model file, so that it can be tested and timed."""

import lazy_loader

# The public names are in __init__.pyi. Each loads on first use, so that --help needs no NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
