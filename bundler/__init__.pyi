from . import bundled_inputs, size
from .bundling import bundle, save, strip
from .errors import Error
from .notices import BundleWarning
from .samples import Sample

__all__ = ["BundleWarning", "Error", "Sample", "bundle", "bundled_inputs", "save", "size", "strip"]
