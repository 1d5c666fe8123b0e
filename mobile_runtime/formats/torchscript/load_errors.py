"""Explains why torch could not load or time a model, and what to do about it."""

import re
from collections.abc import Mapping

from inflaters.errors import ModelError
from mobile_runtime.formats.info import UnsupportedModelError
from mobile_runtime.manifest.model import ACCESSORS, SELF_TEST
from mobile_runtime.support.torch_messages import cause

UNTIMED = "plain operators stand in for XNNPACK's"  # the worker's reason for not timing a model
_MISSING_OPERATORS = (
    re.compile(r"Unknown builtin op: ([\w:]+)"),
    re.compile(r"Following ops cannot be found: \[(.*?)\]"),
    re.compile(r"Unknown type name '(__torch__\.torch\.classes\.[\w.]+)'"),
    re.compile(r"(__torch__\.torch\.classes\.[\w.]+)"),
)
_BACKENDS = {  # that only builds for phones have, by what the source calls
    "Core ML": r"classes\.__backends__\.coreml",
    "NNAPI": r"classes\.(__backends__\.nnapi|_nnapi)",
    "Metal": r"classes\.metal\.|ops\.metal_prepack\.",
    "Vulkan": r"classes\.vulkan\.|ops\.vulkan_prepack\.",
}
_REAL_XNNPACK = (
    "Build a runner on a torch that has XNNPACK, such as 2.1, with `model-bundler runner build "
    "--libtorch FOLDER`, and pass --device native, or a phone."
)


def load_error(
    name: str, reason: str, sources: Mapping[str, str], calls: Mapping[str, set[str]]
) -> ModelError:
    """Turn torch's `reason` into an error with a remedy. `calls` has each function's operators."""
    if reason == UNTIMED:
        return UnsupportedModelError(
            f"{name} needs XNNPACK, which this torch lacks. It runs here through plain operators, "
            f"whose times would not be the model's.\n{_REAL_XNNPACK}"
        )
    code = "".join(sources.values())
    for backend, pattern in _BACKENDS.items():
        if re.search(pattern, code):
            return UnsupportedModelError(
                f"{name} needs the {backend} backend, which this torch lacks.\n"
                "Use a --device whose runner has it."
            )
    text = reason
    if "Expected GenericDict but got" in reason:  # torch trips over a class without naming it
        text += _native_classes(code, set().union(*calls.values()))
    missing = next(filter(None, (pattern.search(text) for pattern in _MISSING_OPERATORS)), None)
    if not missing:
        return ModelError(f"torch cannot load {name}: {cause(reason)}.")
    lacking = missing[1].strip(", ").removeprefix("__torch__.")
    if re.search("xnnpack|prepacked::", lacking):
        return UnsupportedModelError(
            f"{name} needs XNNPACK, which this torch lacks, and plain operators can stand in only "
            f"in a zip that has its source.\n{_REAL_XNNPACK}"
        )
    own = (names for name, names in calls.items() if not name.startswith(ACCESSORS + SELF_TEST))
    if set(lacking.split(", ")) <= set().union(*calls.values()).difference(*own):
        return UnsupportedModelError(
            f"The samples of {name} need {lacking}, which this torch lacks.\n"
            "Store them with recipes that it can run: `model-bundler add MODEL --ops-allowed LIST "
            "-o MODEL`, with the list of its build. For a custom value, pass --load-library."
        )
    remedy = "Name the library that defines it with --load-library"
    if "torchvision::" in lacking:
        remedy = "Install the torchvision that goes with this torch, or pass --load-library"
    return UnsupportedModelError(
        f"{name} needs {lacking}, which this torch lacks.\n"
        f"{remedy}; or use a --device whose runner has it."
    )


def _native_classes(code: str, operators: set[str]) -> str:
    if any(operator.startswith("prepacked::") for operator in operators):
        return " __torch__.torch.classes.xnnpack"
    pattern = r"__torch__\.torch\.classes\.(?!quantized|rnn)[\w.]+"
    return " ".join(["", *re.findall(pattern, code)])
