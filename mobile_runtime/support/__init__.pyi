# The door: what `bundler` may import from here.
from .extras import require_executorch
from .fields import Fields
from .files import (
    MODEL_SUFFIXES,
    PathLike,
    access_error,
    as_path,
    check_writable,
    decode,
    is_same_file,
    make_folder,
    permissions,
    read_bytes,
    reading,
    relative_path,
    replacing,
)
from .limits import DEEPEST, DEFAULT_TIMEOUT, LIMIT_VARIABLE, Limits
from .locks import locked
from .progress import Progress, silent
from .tables import Field, Ref, Tables, double
from .torch_messages import cause, quiet_torch, torch_errors
from .torch_setup import load_libraries, quantized_engine, with_operators
from .wording import choices, counted, no_method, no_method_for_samples, percentage, sample_place

__all__ = [
    "DEEPEST",
    "DEFAULT_TIMEOUT",
    "LIMIT_VARIABLE",
    "MODEL_SUFFIXES",
    "Field",
    "Fields",
    "Limits",
    "PathLike",
    "Progress",
    "Ref",
    "Tables",
    "access_error",
    "as_path",
    "cause",
    "check_writable",
    "choices",
    "counted",
    "decode",
    "double",
    "is_same_file",
    "load_libraries",
    "locked",
    "make_folder",
    "no_method",
    "no_method_for_samples",
    "percentage",
    "permissions",
    "quantized_engine",
    "quiet_torch",
    "read_bytes",
    "reading",
    "relative_path",
    "replacing",
    "require_executorch",
    "sample_place",
    "silent",
    "torch_errors",
    "with_operators",
]
