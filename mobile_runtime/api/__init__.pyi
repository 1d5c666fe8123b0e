# The door: what `bundler` may import from here.
from .examples import arguments_of_calls
from .load import LoadedModel
from .matching import Identity, match
from .record import SampleFailedError, record_outputs, with_given_outputs
from .runtime_limits import Given
from .verify import checked

__all__ = [
    "Given",
    "Identity",
    "LoadedModel",
    "SampleFailedError",
    "arguments_of_calls",
    "checked",
    "match",
    "record_outputs",
    "with_given_outputs",
]
