"""What `model-bundler convert` does: TorchScript to ExecuTorch, with the same answers."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import cast

from bundler.api.add import add
from bundler.api.addition import Added, Addition
from bundler.lowering.scripts import exported
from bundler.lowering.xnnpack import lower, quiet
from bundler.targets.table import kind_of
from bundler.targets.torchscript.private import Module, deserialise
from mobile_runtime.api import arguments_of_calls, record_outputs
from mobile_runtime.formats import ModelInfo, open_model
from mobile_runtime.formats.torchscript import plain_copy
from mobile_runtime.host import Job, OnDevice, Subject
from mobile_runtime.support import Progress, load_libraries, read_bytes


def convert(addition: Addition, progress: Progress) -> Added:
    """Convert `addition.model`, and write the .pte. Call `check_convertible` first."""
    model, output, libraries = addition.model, addition.output, addition.libraries
    bundle, notes = model.bundle, list[str]()
    load_libraries(libraries)
    # Only the old model's answers can show that the new one gives the same.
    if unrecorded := [
        x for x in bundle.manifest.runnable() if not bundle.manifest.sample(x).expectation
    ]:
        job = Job.of(Subject.of(model), libraries=libraries, timeout=addition.timeout)
        recording = record_outputs(
            OnDevice(progress), job.running(unrecorded), allow=addition.allow
        )
        manifest, notes = recording.manifest, recording.notes
        bundle = replace(bundle, manifest=manifest)
    if others := sorted(model.signatures.keys() - bundle.manifest.by_name.keys()):
        notes.append(f"Left out, as they have no samples: {', '.join(others)}.")
    if extras := sorted(model.container.extra_files()):
        notes.append(f"Left out, as a .pte has no extra files: {', '.join(extras)}.")
    samples = arguments_of_calls(model, bundle.manifest)
    programs = exported(_module(model), samples, progress)
    progress("Lowering to XNNPACK")
    with quiet():
        from bundler.lowering.tied import TiedPartitioner, tied_weights
    if tied := tied_weights(list(programs.values())):
        notes.append(
            "An embedding's weight is also a linear layer's. It is stored once, so XNNPACK packs "
            "it again at each call of that layer."
        )
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        path = Path(folder, Path(output).name)
        lower(programs, first=[TiedPartitioner(tied)] if tied else []).save(path)
        with open_model(path) as bare:
            carried = add(replace(addition, model=bare, source=bundle, name=output), progress)
    carried.notes[:0] = notes
    return carried


def _module(model: ModelInfo) -> Module:
    """Load the model, with XNNPACK's prepacked operators replaced, as the converter lacks them."""
    if not model.for_worker.prepacked:
        return cast(Module, kind_of(model).for_file(model, False).in_memory(None))
    with plain_copy(model.path) as copy:
        return deserialise(read_bytes(copy), model.path)
