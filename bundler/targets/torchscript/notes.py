"""What to tell the user about a TorchScript model that takes samples."""

from collections.abc import Iterator

from bundler.targets.torchscript.accessors import operators
from mobile_runtime.formats.torchscript import (
    NEWEST_ZIP,
    SAMPLES,
    ScriptInfo,
    ZipContainer,
    oldest_release,
    release_text,
)
from mobile_runtime.manifest import Manifest

_COMPANION = "--companion keeps them in a file of their own."


def runtime_notes(model: ScriptInfo, manifest: Manifest, *, lite: bool) -> Iterator[str]:
    """Yield a note if the samples need a newer runtime than the model itself does."""
    container = model.container
    if not lite:
        is_old = isinstance(container, ZipContainer) and container.has_string_tables() is False
        if is_old and not manifest.companion:
            yield (
                f"{model.path} was saved by torch 1.11 or older. With samples, it needs 1.12 or "
                f"newer. For an older app, {_COMPANION}"
            )
        return
    tensors = [tensor for sample in manifest.samples().values() for tensor in sample.tensors()]
    called = {name for tensor in tensors if tensor.quantization for name in operators(tensor)}
    version = container.requirements().bytecode_version or NEWEST_ZIP
    needed = max(SAMPLES, oldest_release(version, called, {x.dtype.name for x in tensors}))
    if needed > (own := oldest_release(version)):
        remedy = "" if manifest.companion else f" For an older app, {_COMPANION}"
        yield (
            f"The samples need lite {release_text(needed)} or newer, while the model's bytecode "
            f"loads from {release_text(own)} on.{remedy}"
        )
