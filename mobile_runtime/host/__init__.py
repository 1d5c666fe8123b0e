"""Makes jobs, hands them to workers on devices, and reads the replies."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
