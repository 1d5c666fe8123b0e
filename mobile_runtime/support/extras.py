"""Optional dependencies."""

import importlib.util

from inflaters.errors import ModelError


def require_executorch(work: str) -> None:
    if importlib.util.find_spec("executorch") is None:
        raise ModelError(
            f"{work} needs ExecuTorch. Install model-bundler's extra of that name: in its folder, "
            "run `pip install '.[executorch]'`."
        )
