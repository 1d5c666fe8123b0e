"""Files that need to last only until the next one of their name is written."""

import tempfile
from pathlib import Path

_SCRATCH = tempfile.TemporaryDirectory(prefix="model-bundler-")


def written(data, name="file"):
    path = Path(_SCRATCH.name, name)
    path.write_bytes(data)
    return path
