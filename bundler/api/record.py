"""`verify --record`: expected outputs from a device, for a model that the host cannot run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from bundler.api.save import check_output, save
from bundler.targets.executorch.draft import ProgramDraft
from bundler.targets.executorch.program import Program, as_program
from bundler.targets.torchscript import private
from bundler.targets.torchscript.copies import as_module
from inflaters.errors import InvalidValueError
from inflaters.packing import Packer
from mobile_runtime.api.record import record_outputs, through_worker
from mobile_runtime.formats.bundles import no_samples
from mobile_runtime.formats.load_errors import UnsupportedModelError
from mobile_runtime.formats.traits import Precision
from mobile_runtime.host.devices import Devices, parse_devices
from mobile_runtime.host.jobs import plan
from mobile_runtime.manifest.model import ATTRIBUTE
from mobile_runtime.manifest.writer import Payload, write_bundle
from mobile_runtime.support.files import is_same_file
from mobile_runtime.support.progress import Progress
from mobile_runtime.worker.engines.torchscript import load_libraries


def record_from_device(
    path: str,
    *,
    samples: str | None = None,
    method: str | None = None,
    sample: str | None = None,
    device: Devices = "local",
    runner: str | None = None,
    load_library: Sequence[str] = (),
    timeout: float,
    progress: Progress,
) -> Sequence[str]:
    """Rewrite the file that holds the samples. Returns what to warn the user of."""
    (chosen,) = parse_devices(device, runner)
    bundle, job = plan(path, samples, method, sample, load_library, timeout)
    manifest, model = bundle.manifest, job.subjects[0].model.path
    if samples and not manifest.companion and not is_same_file(samples, path):
        raise InvalidValueError(
            f"{samples} is another model, and would lose its own outputs. Record into a companion."
        )
    check_output(bundle.path, executorch=bundle.format == "executorch")
    if not job.tasks:
        raise no_samples(bundle.path)
    if any(manifest.method(task.method).opaque for task in job.tasks):
        raise InvalidValueError(
            f"{bundle.path} has samples from upstream or from its own generator, which cannot hold "
            "outputs. Bundle them again with `model-bundler add --replace`."
        )
    if not manifest.companion and chosen.name == "local":
        load_libraries(load_library)
    try:
        target = as_program(model) or as_module(bundle.path)
    except UnsupportedModelError as error:
        raise UnsupportedModelError(
            f"{bundle.path} cannot be loaded here, so it cannot be rewritten. Record into a "
            f"companion: `model-bundler add {model} --companion --from {model} -o FILE.ptl`."
        ) from error
    chosen_samples = [(task.method, index) for task in job.tasks for index in task.indices or ()]
    if len(chosen_samples) == sum(len(method.samples) for method in manifest.methods):
        manifest = replace(manifest, quantized_engine="")  # nothing is left that needs the old one
    run = through_worker(chosen, job, manifest, progress, model)
    manifest, notes = record_outputs(manifest, chosen_samples, Precision.of_file(model), run)

    if isinstance(target, Program):
        draft = ProgramDraft(target, Packer(None), companion=manifest.companion)
        draft.keep(manifest)
        draft.attach()
        save(draft.model(), bundle.path)
        return notes
    attribute = ATTRIBUTE + manifest.methods[0].name
    payload = Payload.of(private.attribute(target, attribute).numpy().tobytes(), bundle.path)
    blob = np.frombuffer(write_bundle(manifest, payload), np.uint8)
    private.set_attribute(target, attribute, torch.tensor(blob))
    save(target, bundle.path)
    return notes
