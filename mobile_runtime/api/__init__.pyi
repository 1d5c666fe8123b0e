# The door: what `bundler` may import from here.
from .answers import compare_answers
from .examples import arguments_of_calls
from .findings import answers_finding
from .load import LoadedModel
from .matching import Identity, match
from .pairs import open_job
from .record import SampleFailedError, record_outputs, with_given_outputs
from .runtime_limits import Given
from .verify import checked

__all__ = [
    "Given",
    "Identity",
    "LoadedModel",
    "SampleFailedError",
    "answers_finding",
    "arguments_of_calls",
    "checked",
    "compare_answers",
    "match",
    "open_job",
    "record_outputs",
    "with_given_outputs",
]
