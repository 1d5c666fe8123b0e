"""Lends one model's samples to a model of another runtime, so that `compare` can run both."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bundler.api.add import Addition, add
from bundler.sources.spec import CheckSettings
from bundler.targets.table import kind_of
from mobile_runtime.formats import bundle_of, open_model
from mobile_runtime.support import silent


@contextlib.contextmanager
def samples_for(old: str, new: str, samples: str | None) -> Iterator[tuple[str | None, str | None]]:
    """Give the file that each model takes its samples from, or None for `compare`'s own choice."""
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        yield (
            _source(old, new, samples, Path(folder, "old")),
            _source(new, old, samples, Path(folder, "new")),
        )


def _source(path: str, other: str, samples: str | None, stem: Path) -> str | None:
    with open_model(path) as model:
        if samples is None and model.bundle.manifest.methods:
            return None
        if samples and not Path(samples).exists():
            return samples  # for `compare` to explain
        lender = bundle_of(samples or other)
        if lender.runtime == model.format.runtime or not lender.manifest.methods:
            return samples
        model.check_is_model()
        companion = f"{stem}{kind_of(model).phone_suffix}"
        add(
            Addition(model, companion, (), lender, CheckSettings(), companion=True, run=False),
            silent,
        )
        return companion
