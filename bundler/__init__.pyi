from . import bundled_inputs, size
from .api.bundle import bundle
from .api.capture import capture
from .api.compare import compare
from .api.read_input import read_input
from .api.save import save
from .api.strip import strip
from .checkpoints.optimizers import load_optimizer, optimizer_state
from .checkpoints.weights import load_weights
from .diagnosis.diagnose import diagnose
from .exporter.export import export
from .exporter.input_specs import InputSpec
from .support.errors import Error
from .support.notices import BundleWarning, HyperparameterWarning
from .support.samples import Sample
from .support.scenarios import Call, Generation, Result, Scenario, Stream

__all__ = [
    "BundleWarning",
    "Call",
    "Error",
    "Generation",
    "HyperparameterWarning",
    "InputSpec",
    "Result",
    "Sample",
    "Scenario",
    "Stream",
    "bundle",
    "bundled_inputs",
    "capture",
    "compare",
    "diagnose",
    "export",
    "load_optimizer",
    "load_weights",
    "optimizer_state",
    "read_input",
    "save",
    "size",
    "strip",
]
