"""Finds all-NaN outputs and training mode, which a comparison misses if they were recorded too."""

from collections.abc import Collection, Iterator

from mobile_runtime.checks.recording import name_of, only_specials
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.formats.precision import BATCH_NORM, DROPOUT
from mobile_runtime.manifest.model import Manifest
from mobile_runtime.verdicts.reasons import Reason, reason
from mobile_runtime.wire.trials import Trial

NAN_OUTPUT, TRAINING_MODE = FAULTS = "nan-output", "training-mode"


def fault_reasons(
    model: ModelInfo, manifest: Manifest, trial: Trial, seen: Collection[str] = ()
) -> list[Reason]:
    """Return the faults of one trial. `seen` is what the probes observed of it.

    It runs nothing. Besides `seen`, training mode is read from the file.
    """
    if trial.error is not None:
        return []
    place, reasons = manifest.place(trial.key), []
    if found := next(_without_numbers(trial), None):
        message = (
            f"{place}: {found}. Check the weights for NaN, the sample's range, and half "
            "precision for an overflow."
        )
        reasons.append(reason(NAN_OUTPUT, message, sample=place))
    doings = set(seen)
    for part in trial.steps or [trial]:
        behaviour = model.precision.behaviour(part.method)
        doings |= behaviour.surely
        if trial.randomness == "method" and not seen:  # so a branch with dropout was taken
            doings |= behaviour.possibly & {DROPOUT}
    if layers := " and ".join(word for word in (DROPOUT, BATCH_NORM) if word in doings):
        message = (
            f"{place}: the model runs {layers} in training mode. Call eval() before you trace, "
            "script or export it, as the file keeps the mode in which it was made."
        )
        reasons.append(reason(TRAINING_MODE, message, sample=place))
    return reasons


def _without_numbers(trial: Trial) -> Iterator[str]:
    """Describe each output that has no finite value, also in a single one of many calls."""
    # One call of a stream may give a lone NaN on purpose, as a pitch tracker does for silence.
    calls = [x for part in trial.steps for leaves in part.calls for x in leaves]
    groups = {
        "": trial.leaves,
        " in one of its calls": [x for x in calls if x.values is not None and x.values.size > 1],
        " when called a second time": trial.next_call.leaves if trial.next_call else [],
    }
    for when, leaves in groups.items():
        for leaf in leaves:
            if leaf.values is not None and (word := only_specials(leaf.values)):
                yield f"{name_of(leaf.path)} holds nothing but {word}{when}"
