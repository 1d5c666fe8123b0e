"""Runs models over a data set, and judges each against the baseline. See docs/data.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
