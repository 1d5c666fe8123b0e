"""Tells whether an operator in a TorchScript graph returns new tensors, or may alias its inputs."""

import re
from typing import Any

from bundler.targets.torchscript import private

_ALLOCATING = re.compile(r"conv|linear|_norm|pool|matmul|softmax|relu")  # composite, yet always new


def allocates(node: Any) -> bool:
    """Return whether an operator's results are certainly newly allocated."""
    schema = private.parse_schema(node)
    if (
        schema is None
        or node.kind().startswith("prim::")
        or any(r.alias_info for r in schema.returns)
    ):
        return False
    return not private.is_composite(node) or bool(_ALLOCATING.search(node.kind()))
