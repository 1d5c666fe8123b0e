"""From a user's choice of files, method and sample to a job."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence

from inflaters.errors import FormatError, InvalidValueError, MissingFileError, NotFoundError
from mobile_runtime.formats import open_container
from mobile_runtime.formats.bundles import BundleFile, find_bundle, no_samples, sample_index
from mobile_runtime.formats.executorch.data_files import data_files
from mobile_runtime.formats.executorch.plans import Plan
from mobile_runtime.formats.executorch.pte import PteContainer
from mobile_runtime.formats.executorch.slots import check_strides
from mobile_runtime.formats.traits import signatures
from mobile_runtime.manifest.model import COMPANION_CLASS, Manifest
from mobile_runtime.support.files import PathLike, as_path, reading
from mobile_runtime.wire.protocol import EngineName, Job, ModelFile, Subject, Task

_UNCALLABLE = r"Union\[|__torch__"
_LOOSE = r"(List|Dict)\[.*\b(Optional|Any|number)\b"


def check_model(path: PathLike) -> None:
    """For commands: refuse a companion, and a name that promises phones what the file lacks."""
    with open_container(path) as container:
        if container.root().type_name == COMPANION_CLASS:
            raise _not_a_model(os.fspath(path))
        if container.format == "torchscript" and os.fspath(path).lower().endswith(".ptl"):
            raise FormatError(
                f"{os.fspath(path)} is full TorchScript renamed to .ptl: it has no bytecode, so "
                "the lite interpreter cannot load it.\nRename it to .pt. From that, "
                "`model-bundler add` or `strip` with -o NAME.ptl writes a real lite file."
            )


def is_companion(path: PathLike) -> bool:
    """False for whatever else a file is, a damaged one too."""
    with contextlib.suppress(FormatError), open_container(path) as container:
        return container.root().type_name == COMPANION_CLASS
    return False


def _not_a_model(path: str) -> InvalidValueError:
    return InvalidValueError(
        f"{path} is a companion file, which holds only samples. "
        f"Name the model instead; verify and bench then take --samples {path}."
    )


def model_file(path: PathLike) -> ModelFile:
    with open_container(path) as container:
        container.check()  # torch would load damaged weights without a word
        if isinstance(container, PteContainer):
            data = tuple(map(os.fspath, data_files(container, path)))
            return ModelFile(os.fspath(path), "executorch", data)
        engine: EngineName = "jit" if container.format == "torchscript" else "lite"
        methods = signatures(container)

    def taking(pattern: str) -> tuple[str, ...]:
        return tuple(
            m.name for m in methods if any(re.search(pattern, p.annotation) for p in m.parameters)
        )

    return ModelFile(os.fspath(path), engine, (), taking(_UNCALLABLE), taking(_LOOSE))


def plans_of(file: ModelFile) -> dict[str, Plan]:
    """None but for a .pte."""
    if file.engine != "executorch":
        return {}
    with open_container(file.path) as container:
        return container.plans if isinstance(container, PteContainer) else {}


def _check_borrowed(subject: Subject, manifest: Manifest, tasks: list[Task]) -> None:
    """Samples from another file were not fitted to this model."""
    model, samples = subject.model, subject.samples
    if (model.engine == "executorch") != (samples.engine == "executorch"):
        raise InvalidValueError(
            f"The samples in {samples.path} are for another runtime than {model.path}. Carry them "
            f"over with `model-bundler add {model.path} --from {samples.path} -o ...`."
        )
    plans = plans_of(model)
    for task in tasks:
        method = manifest.method(task.method)
        for index in task.indices or () if task.method in plans else ():
            arguments = method.samples[index].arguments
            check_strides(plans[task.method], method.argument_names, arguments, method.place(index))


def plan(
    path: PathLike,
    samples: PathLike | None,
    method: str | None,
    sample: int | str | None,
    libraries: Sequence[PathLike],
    timeout: float,
) -> tuple[BundleFile, Job]:
    """The job for the options that `verify`, `benchmark` and `compare` share."""
    if samples is not None and not os.path.lexists(as_path(samples)):
        raise MissingFileError(
            f"There is no file {os.fspath(samples)}. --samples names a companion file, and "
            "--sample one sample."
        )
    model, bundle = model_file(path), find_bundle(path if samples is None else samples)
    if samples is None and bundle.manifest.companion:
        raise _not_a_model(bundle.path)
    if isinstance(libraries, str | os.PathLike):
        libraries = [libraries]
    for library in libraries:
        reading(library).close()
    if not isinstance(timeout, int | float) or not 0 < timeout < 1e9:
        raise InvalidValueError(f"timeout must be from 0 to 1e9 seconds, not {timeout!r}.")
    subject = Subject(model, model if samples is None else model_file(samples))
    tasks = select(bundle, method, sample)
    if samples is not None:
        _check_borrowed(subject, bundle.manifest, tasks or [])
    return bundle, Job(
        (subject,),
        tasks,
        bundle.manifest.quantized_engine,
        tuple(os.fspath(library) for library in libraries),
        timeout,
    )


def select(bundle: BundleFile, method: str | None, sample: int | str | None) -> list[Task] | None:
    """The tasks for a user's choice of method and sample."""
    if isinstance(sample, str) and os.path.isfile(sample) and is_companion(sample):
        raise InvalidValueError(f"{sample} is a companion file. Pass it as --samples, with an s.")
    if not bundle.manifest.methods:  # freezing upstream's bundle leaves only its accessors
        if method is None and sample is None and bundle.format != "executorch":
            return None
        raise no_samples(bundle.path)
    tasks, refusals = [], []
    for chosen in bundle.manifest.methods if method is None else [bundle.method(method)]:
        count = bundle.upstream_counts.get(chosen.name, len(chosen.samples))
        indices = list(range(count)) or None
        try:
            if sample is not None:
                indices = [sample_index(chosen, count or sys.maxsize, sample)]
            tasks.append(Task(chosen.name, indices, chosen.stateful))
        except NotFoundError as refusal:
            refusals.append(refusal)
    if not tasks:
        raise refusals[0]
    return tasks
