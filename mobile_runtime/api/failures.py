"""Turns an error into a reason, so that one bad model does not stop a command on several."""

from inflaters.errors import DeviceError, Error, FormatError, MissingFileError
from mobile_runtime.formats.bundles import NoSamplesError
from mobile_runtime.formats.info import UnsupportedModelError
from mobile_runtime.verdicts import Reason, VerdictError, reason
from mobile_runtime.wire.results import ModelFailure

_KINDS = (
    (UnsupportedModelError, "unsupported"),
    (NoSamplesError, "no-samples"),
    (FormatError, "unreadable"),
    (MissingFileError, "unreadable"),
    (DeviceError, "not-run"),
)


def error_reasons(error: Error, otherwise: str = "not-run") -> list[Reason]:
    if isinstance(error, VerdictError):
        return error.verdict.reasons
    kind = next((kind for cls, kind in _KINDS if isinstance(error, cls)), otherwise)
    return [reason(kind, str(error))]


def model_failure(model: str, error: Error) -> ModelFailure:
    return ModelFailure(model=model, message=str(error), kind=error_reasons(error)[0].kind)
