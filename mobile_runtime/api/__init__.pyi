# The door: what `bundler` may import from here.
from .examples import arguments_of_calls
from .load import LoadedModel
from .record import SampleFailedError, record_outputs, with_given_outputs
from .runtime_limits import Given
from .verify import checked

__all__ = [
    "Given",
    "LoadedModel",
    "SampleFailedError",
    "arguments_of_calls",
    "checked",
    "record_outputs",
    "with_given_outputs",
]
