"""The check that a model's .ptd files are those that it got its samples with."""

from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.verdicts import Reason, reason

CHANGED_WEIGHTS = "changed-weights"


def weights_reasons(model: ModelInfo) -> list[Reason]:
    message = model.changed_weights()
    return [reason(CHANGED_WEIGHTS, message)] if message else []
