"""`extract -o test.pte`: a program whose forward() is the self-test of a model."""

from pathlib import Path

from bundler.api.backend_tolerances import for_backends
from bundler.targets.executorch.target import ProgramTarget
from inflaters.errors import InvalidValueError
from mobile_runtime.formats import ModelInfo, no_samples, open_model
from mobile_runtime.host import Subject
from mobile_runtime.manifest import GET_INDEX
from mobile_runtime.support import no_method_for_samples


def write_test_program(model: ModelInfo, source: ModelInfo, path: Path) -> list[str]:
    """Write the test of `model` on the samples of `source`, and return notes."""
    if model.format.runtime != "executorch":
        raise InvalidValueError(
            f"Only an ExecuTorch program becomes a test program, and {model.path} is not one. Give "
            "it a self-test with `model-bundler add --self-test`."
        )
    subject = Subject.of(model, source)
    if not subject.manifest.methods:
        raise no_samples(source.path)
    if lacking := subject.manifest.called_methods - {*model.signatures}:
        raise InvalidValueError(
            f"{no_method_for_samples(model.path, min(lacking))} Name this model's companion file."
        )
    subject.select(None, None)  # which refuses samples that do not fit the model
    if path.exists() and not _is_test_program(path):
        raise InvalidValueError(
            f"{path} was not written by extract, and would be lost. Name another file."
        )
    target = ProgramTarget(model)
    target.write_test(for_backends(subject.manifest, model), path)
    return list(target.notes)


def _is_test_program(path: Path) -> bool:
    with open_model(path) as old:
        return {*old.signatures} == {"forward", GET_INDEX} and not old.bundle.manifest.methods
