"""`verify --record`: takes expected outputs from a device, for a model that the host cannot run."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from bundler.targets.draft import Draft
from bundler.targets.table import check_output, kind_of
from inflaters.errors import InvalidValueError
from inflaters.packing import Packer
from mobile_runtime.api import record_outputs
from mobile_runtime.formats import no_samples
from mobile_runtime.host import Devices, Job, OnDevice, chosen_keys, open_subject, parse_devices
from mobile_runtime.support import Progress, is_same_file, locked
from mobile_runtime.verdicts import Allow, parse_allowed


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
    allow: Allow = (),
    progress: Progress,
) -> Sequence[str]:
    """Run the samples on the device, and store its outputs in their file. Return any warnings."""
    executor = OnDevice(progress, *parse_devices(device, runner))
    waiting = functools.partial(progress, f"Waiting for another command to write {samples or path}")
    with locked(samples or path, waiting), open_subject(path, samples) as subject:
        source, manifest = subject.source, subject.manifest
        job = Job.of(subject, libraries=load_library, timeout=timeout)
        selection = subject.select(method, sample)
        if samples and not manifest.companion and not is_same_file(samples, path):
            raise InvalidValueError(
                f"{samples} is another model, and would lose its own outputs. Record into a "
                "companion file, from `add --companion`."
            )
        check_output(source.path, kind_of(source))
        if not selection:
            raise no_samples(source.path)
        if any(manifest.method(name).opaque for name in selection):
            raise InvalidValueError(
                f"{source.path} has samples from torch.utils.bundled_inputs or from its own "
                "generator, which cannot store outputs. Add them again with `model-bundler add "
                "--replace`."
            )
        target = kind_of(source).for_file(subject.model, manifest.companion)
        # The recipes stay, and so a file that was made for one runtime must gain no kernel.
        target.allows = source.container.all_operators().__contains__
        keys = chosen_keys(executor, job, subject, selection)
        if len(keys) == len(manifest.runnable()):  # nothing is left that needs the old one
            subject = replace(subject, manifest=replace(manifest, quantized_engine=""))
        job = replace(job, subjects=(subject,)).running(keys)
        recording = record_outputs(executor, job, allow=parse_allowed(allow))
        manifest, notes = recording.manifest, recording.notes
        draft = Draft(target, Packer(None))
        draft.keep(manifest)
        target.write(replace(draft.manifest(), self_test=manifest.self_test), source.path)
    return notes
