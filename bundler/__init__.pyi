from . import bundled_inputs, size
from .bundling import bundle, strip
from .errors import Error
from .notices import BundleWarning
from .samples import Sample
from .saving import save

__all__ = ["BundleWarning", "Error", "Sample", "bundle", "bundled_inputs", "save", "size", "strip"]
