"""The size of a model as it ships: without its samples, and without the code that makes them."""

import tempfile
from pathlib import Path

from bundler.targets.table import kind_of
from mobile_runtime.formats import ModelInfo


def stripped_size(model: ModelInfo) -> int:
    """Return the bytes that `strip` would write, with any files of weights."""
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        kind_of(model).for_file(model, False).write(None, Path(folder, f"m{model.format.suffix}"))
        return sum(file.stat().st_size for file in Path(folder).iterdir())
