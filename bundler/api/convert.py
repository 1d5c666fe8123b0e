"""What `model-bundler convert` does: TorchScript to ExecuTorch, with the same answers."""

import tempfile
from dataclasses import replace
from pathlib import Path

from bundler.api import add
from bundler.lowering.scripts import exported
from bundler.lowering.xnnpack import lower
from bundler.sources.spec import Checks
from bundler.targets.torchscript.copies import as_module, bare_copy
from inflaters.errors import InvalidValueError
from mobile_runtime.api.load import load
from mobile_runtime.api.record import record_outputs, through_worker
from mobile_runtime.formats import open_container
from mobile_runtime.formats.bundles import BundleFile, find_bundle
from mobile_runtime.formats.executorch.slots import REFUSED, refusal
from mobile_runtime.formats.traits import Precision, signatures
from mobile_runtime.host.devices.local import Local
from mobile_runtime.host.jobs import plan
from mobile_runtime.manifest.model import Key
from mobile_runtime.support.progress import Progress
from mobile_runtime.worker.engines.torchscript import load_libraries


def convert(
    bundle: BundleFile,
    output: str,
    checks: Checks,
    libraries: tuple[str, ...],
    timeout: float,
    progress: Progress,
) -> tuple[list[Key], list[str]]:
    """Returns the samples that were carried over and verified, and what the user should know."""
    _check_convertible(bundle)
    load_libraries(libraries)
    bundle, notes = _with_answers(bundle, libraries, timeout, progress)
    model, methods = bundle.path, bundle.manifest.methods
    with open_container(model) as container:
        others = {s.name for s in signatures(container)} - {method.name for method in methods}
        notes += [f"Left out, as they have no samples: {', '.join(sorted(others))}."] * bool(others)
        extras = sorted(container.extra_files())
        notes += [f"Left out, as a .pte has no extra files: {', '.join(extras)}."] * bool(extras)
    loaded = load(model)
    samples = [(m, [loaded.inputs(m.name, i) for i in range(len(m.samples))]) for m in methods]
    programs = exported(bare_copy(as_module(model)), samples, progress)
    progress("Lowering to XNNPACK")
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        bare = Path(folder, Path(output).name)
        lower(programs).save(bare)
        request = add.Request(
            find_bundle(bare), output, (), bundle, checks, libraries=libraries, timeout=timeout
        )
        carried, more = add.add(request, progress, name=output)
    return carried, notes + more


def _check_convertible(bundle: BundleFile) -> None:
    model, methods = bundle.path, bundle.manifest.methods
    if bundle.format == "executorch":
        raise InvalidValueError(f"{model} is an ExecuTorch program already. Name a .ptl or a .pt.")
    if not methods or any(method.opaque for method in methods):
        raise InvalidValueError(
            f"{model} has no samples with recipes, and converting takes its shapes and its proof "
            f"from them. Add some with `model-bundler add{' --replace' * bool(methods)}`."
        )
    for method in methods:
        for index, sample in enumerate(method.samples):
            for name, argument in zip(method.argument_names, sample.arguments, strict=True):
                for path, value in argument.leaves(name):
                    if value.kind in REFUSED:
                        raise refusal(value.kind, f"{method.place(index)}.{path}")


def _with_answers(
    bundle: BundleFile, libraries: tuple[str, ...], timeout: float, progress: Progress
) -> tuple[BundleFile, list[str]]:
    """Only the old model's answers can show that the new one gives the same."""
    manifest = bundle.manifest
    missing = [key for key, sample in manifest.samples().items() if sample.expectation is None]
    if not missing:
        return bundle, []
    job = plan(bundle.path, None, None, None, libraries, timeout)[1]
    run = through_worker(Local(), job, manifest, progress, bundle.path)
    manifest, notes = record_outputs(manifest, missing, Precision.of_file(bundle.path), run)
    return replace(bundle, manifest=manifest), notes
