# The door: what `bundler` may import from here.
from .answers import compare_answers
from .examples import arguments_of_calls
from .findings import answers_finding
from .load import LoadedModel
from .matching import Identity, match
from .next_calls import run_samples
from .pairs import open_job
from .record import Recording, SampleFailedError, record_outputs, with_given_outputs
from .runtime_limits import Given
from .verify import checked

__all__ = [
    "Given",
    "Identity",
    "LoadedModel",
    "Recording",
    "SampleFailedError",
    "answers_finding",
    "arguments_of_calls",
    "checked",
    "compare_answers",
    "match",
    "open_job",
    "record_outputs",
    "run_samples",
    "with_given_outputs",
]
