"""ExecuTorch's row in the table of targets."""

from bundler.targets.base import Target, TargetKind
from bundler.targets.executorch.evaluator import operators
from bundler.targets.executorch.program import as_program
from bundler.targets.executorch.target import ProgramTarget
from mobile_runtime.formats import ModelInfo, model_in


def _for_file(model: ModelInfo, companion: bool) -> Target:
    return ProgramTarget(model, companion=companion)


def _for_object(model: object) -> Target | None:
    program = as_program(model)
    return ProgramTarget(model_in(program.buffer, program.name), program) if program else None


EXECUTORCH = TargetKind(
    (".pte",),
    ".pte",
    "This makes an ExecuTorch program, so end {} in .pte.",
    _for_file,
    _for_object,
    operators,
)
