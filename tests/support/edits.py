"""Programs that differ from a bundled one, without being damaged."""

from bundler.targets.executorch.target import ProgramTarget
from mobile_runtime.formats import model_in
from mobile_runtime.formats.executorch import without_bundle


def as_if_exported(edited):
    """Give a bundled program whose bytes were edited its new digest, and keep its answers."""
    model = model_in(bytes(edited), "edited.pte")
    (bare := without_bundle(model.file, model.path)).seek(0)
    return ProgramTarget(model_in(bare.read(), "bare.pte")).in_memory(model.bundle.manifest).buffer
