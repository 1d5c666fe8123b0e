"""TorchScript's row in the table of targets. torch is imported when a target is made."""

from bundler.targets.base import Target, TargetKind
from bundler.targets.torchscript.machine import operators
from mobile_runtime.formats.info import ModelInfo


def _for_file(model: ModelInfo, companion: bool) -> Target:
    from bundler.targets.torchscript.target import ScriptTarget

    return ScriptTarget.of_file(model, companion=companion)


def _for_object(model: object) -> Target | None:
    from bundler.targets.torchscript.target import ScriptTarget

    return ScriptTarget.of_object(model)


TORCH = TargetKind(
    (".pt", ".ptl", ".pth", ".jit", ".torchscript"),
    ".ptl",
    "This is TorchScript, so it cannot be saved as {}. Save it as .ptl or .pt; "
    "`model-bundler convert` makes a .pte of that.",
    _for_file,
    _for_object,
    operators,
)
