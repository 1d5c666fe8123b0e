# The door: what `bundler` may import from here.
from .bundles import Bundle, bundle_attributes, no_samples, read_blob, regenerated
from .container import Container, StoredObject, StoredTensor, damaged, named_tensors, parsing
from .info import Format, ModelInfo, UnsupportedModelError
from .interface import Interface, LanguageModel, MethodInterface, Slot
from .signatures import ANY, NONE, TENSOR, Parameter, Signature, ValueType, parse_type
from .table import MODEL_FORMATS, bundle_of, is_companion, model_in, open_model, recognise

__all__ = [
    "ANY",
    "MODEL_FORMATS",
    "NONE",
    "TENSOR",
    "Bundle",
    "Container",
    "Format",
    "Interface",
    "LanguageModel",
    "MethodInterface",
    "ModelInfo",
    "Parameter",
    "Signature",
    "Slot",
    "StoredObject",
    "StoredTensor",
    "UnsupportedModelError",
    "ValueType",
    "bundle_attributes",
    "bundle_of",
    "damaged",
    "is_companion",
    "model_in",
    "named_tensors",
    "no_samples",
    "open_model",
    "parse_type",
    "parsing",
    "read_blob",
    "recognise",
    "regenerated",
]
