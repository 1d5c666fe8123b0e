"""`bundler.compare`: compares new models with a baseline, on samples and on a data set."""

import contextlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from msgspec.structs import replace

import mobile_runtime
from bundler.api.add import add
from bundler.api.addition import Addition
from bundler.data.runs import DataOptions, SharedData
from bundler.targets.table import kind_of
from inflaters.errors import InvalidValueError
from mobile_runtime.data import DataRun, Metric
from mobile_runtime.formats import ModelInfo, bundle_of, open_model
from mobile_runtime.host import shared_imports
from mobile_runtime.support import PathLike, as_path, silent
from mobile_runtime.wire import Candidates, Comparison, is_saved_result


@overload
def compare(old: PathLike, new: PathLike, **options: Any) -> Comparison: ...
@overload
def compare(old: PathLike, new: list[Any] | tuple[PathLike, ...], **options: Any) -> Candidates: ...
def compare(
    old: PathLike,
    new: PathLike | Sequence[PathLike],
    *,
    samples: PathLike | None = None,
    data: Any = None,
    min_agreement: str | None = None,
    max_accuracy_drop: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    metrics: Mapping[str, Metric] | None = None,
    **options: Any,
) -> Comparison | Candidates:
    """Compare a new model, or a list of them, with the baseline `old` in outputs, speed and size.

    Other options are those of `mobile_runtime.compare`. Unlike that, this can run a data set, and
    can run a .pte on the samples of a .ptl or the reverse.

    data: a data set: the path of a TOML spec, or any iterable of (input…, label) batches.
    min_agreement, max_accuracy_drop: limits over `data`, such as "97%" and "1%" (one point).
    classes: the classes' names, or a file that has them.
    metrics: your own functions, by name. Each takes an output, the baseline's output and the label.
    """
    wanted = DataOptions.of(data, min_agreement, max_accuracy_drop, classes, metrics)
    several = isinstance(new, list | tuple)
    paths: list[Any] = list(new) if isinstance(new, list | tuple) else [new]
    if not paths:
        raise InvalidValueError("There is no new model to compare. Name at least one.")
    if any(map(is_saved_result, (old, *paths))):
        if wanted:
            raise InvalidValueError("Saved results cannot run a data set. Name models.")
        results = [mobile_runtime.compare(old, x, samples=samples, **options) for x in paths]
        return Candidates.of(results) if several else results[0]
    options.setdefault("memory", several or wanted is not None)
    with shared_imports(), contextlib.ExitStack() as stack:
        first, *others = models = [stack.enter_context(open_model(x)) for x in (old, *paths)]
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="model-bundler-")))
        shared = wanted and SharedData(wanted, models, options.get("method"), options.get("check"))
        results = []
        for at, second in enumerate(others):
            sampled = samples or any(
                x.bundle.manifest.methods or x.added_methods for x in (first, second)
            )
            run = shared.run_for(at, gives_sample=not sampled) if shared else None
            stems = folder / f"old{at}", folder / f"new{at}"
            if shared and not sampled:
                sources = shared.companion(first, stems[0]), shared.companion(second, stems[1])
                result = mobile_runtime.compare(first, second, samples=sources, data=run, **options)
                results.append(replace(result, samples=None))
            else:
                results.append(_on_samples((first, second), samples, stems, run, options))
    return Candidates.of(results) if several else results[0]


def _on_samples(
    models: tuple[ModelInfo, ModelInfo],
    samples: PathLike | None,
    stems: tuple[Path, Path],
    data: DataRun | None,
    options: Mapping[str, Any],
) -> Comparison:
    old, new = models
    if isinstance(samples, tuple):
        return mobile_runtime.compare(old, new, samples=samples, data=data, **options)
    sources = _source(old, new, samples, stems[0]), _source(new, old, samples, stems[1])
    result = mobile_runtime.compare(old, new, samples=sources, data=data, **options)
    return replace(result, samples=os.fspath(samples or new.path)) if sources[0] else result


def _source(
    model: ModelInfo, other: ModelInfo, samples: PathLike | None, stem: Path
) -> PathLike | None:
    """Return the file that `model` takes its samples from, or None to leave that to `compare`.

    Samples of the other runtime are first converted into a companion file at `stem`.
    """
    if samples is None and model.bundle.manifest.methods:
        return None
    if samples is not None and not os.path.exists(as_path(samples)):
        return samples  # for `compare` to explain
    source = other.bundle if samples is None else bundle_of(samples)
    if source.runtime == model.format.runtime or not source.manifest.methods:
        return samples
    model.check_is_model()
    companion = f"{stem}{kind_of(model).phone_suffix}"
    add(Addition(model, companion, source=source, companion=True, run=False), silent)
    return companion
