"""Explains why torch would not load a model, and gives the way out."""

import re
from collections.abc import Mapping

from inflaters.errors import ModelError
from mobile_runtime.formats.info import UnsupportedModelError
from mobile_runtime.support.torch_errors import cause

_MISSING_OPERATORS = (
    re.compile(r"Unknown builtin op: ([\w:]+)"),
    re.compile(r"Following ops cannot be found: \[(.*?)\]"),
    re.compile(r"Unknown type name '(__torch__\.torch\.classes\.[\w.]+)'"),
    re.compile(r"(__torch__\.torch\.classes\.[\w.]+)"),
)


def load_error(
    name: str, reason: str, sources: Mapping[str, str], operators: set[str]
) -> ModelError:
    text = reason
    if "Expected GenericDict but got" in reason:  # torch trips over a class without naming it
        text += _native_classes(sources, operators)
    missing = next(filter(None, (pattern.search(text) for pattern in _MISSING_OPERATORS)), None)
    if not missing:
        return ModelError(f"torch cannot load {name}: {cause(reason)}.")
    companion = "`model-bundler add MODEL --companion` makes samples without loading it"
    if re.search("xnnpack|prepacked::", text):
        return UnsupportedModelError(
            f"{name} needs XNNPACK, as it went through optimize_for_mobile, and this torch has "
            f"none.\nUse a torch that has, or the model from before that step; or {companion}."
        )
    return UnsupportedModelError(
        f"{name} needs {missing[1].strip(', ').removeprefix('__torch__.')}, which this torch "
        f"lacks.\nName the library that defines it with --load-library; or {companion}."
    )


def _native_classes(sources: Mapping[str, str], operators: set[str]) -> str:
    if any(operator.startswith("prepacked::") for operator in operators):
        return " __torch__.torch.classes.xnnpack"
    pattern = r"__torch__\.torch\.classes\.(?!quantized|rnn)[\w.]+"
    return " ".join(["", *re.findall(pattern, "".join(sources.values()))])
