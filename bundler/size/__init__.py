"""Where a model file's bytes go. Nothing here imports torch, or runs anything from the file."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
