"""TorchScript's row in the table of targets. torch is imported only for a model in memory."""

from typing import cast

from bundler.targets.base import Target, TargetKind
from bundler.targets.torchscript.accessors import operators
from bundler.targets.torchscript.target import ScriptTarget
from mobile_runtime.formats import ModelInfo
from mobile_runtime.formats.torchscript import ScriptInfo


def _for_file(model: ModelInfo, companion: bool) -> Target:
    return ScriptTarget(cast(ScriptInfo, model), companion=companion)


def _for_object(model: object) -> Target | None:
    from bundler.targets.torchscript.modules import ModuleTarget

    return ModuleTarget.of(model)


TORCH = TargetKind(
    (".pt", ".ptl", ".pth", ".jit", ".torchscript"),
    ".ptl",
    "This is TorchScript, so it cannot be saved as {}. Save it as .ptl or .pt; "
    "`model-bundler convert` makes a .pte of that.",
    _for_file,
    _for_object,
    operators,
)
