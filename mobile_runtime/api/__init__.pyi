# The door: what `bundler` may import from here.
from .calls import LocalSession, MadeCall, local_session, made_calls
from .examples import arguments_of_calls
from .failures import error_reasons, model_failure
from .interface_changes import computed_constant_reasons, interface_reasons
from .load import LoadedModel
from .matching import identities, surviving
from .next_calls import run_samples
from .record import Recording, SampleFailedError, record_outputs, with_given_outputs
from .verify import checked

__all__ = [
    "LoadedModel",
    "LocalSession",
    "MadeCall",
    "Recording",
    "SampleFailedError",
    "arguments_of_calls",
    "checked",
    "computed_constant_reasons",
    "error_reasons",
    "identities",
    "interface_reasons",
    "local_session",
    "made_calls",
    "model_failure",
    "record_outputs",
    "run_samples",
    "surviving",
    "with_given_outputs",
]
