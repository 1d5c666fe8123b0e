"""Checks: how an output is recorded, and how a later output is compared with the record."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
