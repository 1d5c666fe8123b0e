"""Whether calling a method can change the model. Read from its graph, and erring towards yes."""

import re
from typing import Any

from bundler.targets.torchscript import private
from bundler.targets.torchscript.private import Module

_OPAQUE = ("prim::SetAttr", "prim::CallMethod", "prim::fork")
# These update their running statistics without saying so in their schema.
_TRAINING_FLAG = {"aten::batch_norm": 5, "aten::instance_norm": 5}
_ALLOCATING = re.compile(r"conv|linear|_norm|pool|matmul|softmax|relu")  # composite, yet always new


def changes_state(module: Module, name: str) -> bool:
    training = any(getattr(part, "training", False) for part in module.modules())
    graph = private.method(module, name).inlined_graph
    for node in private.nodes(graph):
        if node.kind() in _OPAQUE:
            return True
        if node.kind() in _TRAINING_FLAG:
            flag = node.inputsAt(_TRAINING_FLAG[node.kind()])
            if flag.toIValue() or (flag.node().kind() != "prim::Constant" and training):
                return True
        schema = private.parse_schema(node)
        for argument, value in zip(schema.arguments if schema else (), node.inputs(), strict=False):
            if argument.alias_info and argument.alias_info.is_write and not _is_own(value):
                return True
    return False


def allocates(node: Any) -> bool:
    """Whether an operator's results are certainly new."""
    schema = private.parse_schema(node)
    if (
        schema is None
        or node.kind().startswith("prim::")
        or any(r.alias_info for r in schema.returns)
    ):
        return False
    return not private.is_composite(node) or bool(_ALLOCATING.search(node.kind()))


def _is_own(value: Any) -> bool:
    """Whether `value` was certainly made during this call."""
    node = value.node()
    if node.kind() == "prim::If":
        return all(_is_own(list(block.outputs())[value.offset()]) for block in node.blocks())
    if node.kind() in ("prim::ListConstruct", "prim::DictConstruct"):
        return True
    schema = private.parse_schema(node)
    if schema is None or node.kind().startswith("prim::"):
        return False
    if allocates(node):
        return True
    if not any(result.alias_info for result in schema.returns):  # such as type_as and dropout
        return all(_is_own(x) for x in node.inputs() if "Tensor" in x.type().annotation_str)
    return node.inputsAt(0).type().kind() == "TensorType" and _is_own(node.inputsAt(0))
