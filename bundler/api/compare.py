"""Compares two models, on the samples of one even if the other is for another runtime."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import mobile_runtime
from bundler.api.add import add
from bundler.api.addition import Addition
from bundler.targets.table import kind_of
from mobile_runtime.formats import ModelInfo, bundle_of, open_model
from mobile_runtime.support import PathLike, as_path, silent
from mobile_runtime.wire import Comparison, is_saved_result


def compare(
    old: PathLike, new: PathLike, *, samples: PathLike | None = None, **options: Any
) -> Comparison:
    """Do what `mobile_runtime.compare` does, and also share samples between a .ptl and a .pte."""
    if isinstance(samples, tuple) or is_saved_result(old) or is_saved_result(new):
        return mobile_runtime.compare(old, new, samples=samples, **options)
    with contextlib.ExitStack() as stack:
        first, second = (stack.enter_context(open_model(path)) for path in (old, new))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="model-bundler-")))
        sources = (
            _source(first, second, samples, folder / "old"),
            _source(second, first, samples, folder / "new"),
        )
        result = mobile_runtime.compare(first, second, samples=sources, **options)
    return replace(result, samples=os.fspath(samples or new)) if sources[0] else result


def _source(
    model: ModelInfo, other: ModelInfo, samples: PathLike | None, stem: Path
) -> PathLike | None:
    """Return the file that `model` takes its samples from, or None for `compare`'s own choice."""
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
