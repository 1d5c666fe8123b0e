from . import bundled_inputs, size
from .bundling import bundle, strip
from .errors import Error
from .notices import BundleWarning, HyperparameterWarning
from .prepare.exporting import export
from .prepare.optimizers import load_optimizer, optimizer_state
from .prepare.specs import InputSpec
from .prepare.weights import load_weights
from .samples import Sample
from .saving import save

__all__ = [
    "BundleWarning",
    "Error",
    "HyperparameterWarning",
    "InputSpec",
    "Sample",
    "bundle",
    "bundled_inputs",
    "export",
    "load_optimizer",
    "load_weights",
    "optimizer_state",
    "save",
    "size",
    "strip",
]
