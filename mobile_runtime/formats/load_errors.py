"""Keeps torch's noise from users: its deprecation warnings, and its page-long errors."""

import re

from inflaters.errors import ModelError
from mobile_runtime.formats import is_executorch, open_container
from mobile_runtime.formats.container import all_operators
from mobile_runtime.support.torch_errors import cause

_MISSING_OPERATORS = (
    re.compile(r"Unknown builtin op: ([\w:]+)"),
    re.compile(r"Following ops cannot be found: \[(.*?)\]"),
    re.compile(r"Unknown type name '(__torch__\.torch\.classes\.[\w.]+)'"),
    re.compile(r"(__torch__\.torch\.classes\.[\w.]+)"),
)


class LoadError(ModelError):
    """torch would not load the model called `name`."""

    name = ""


class UnsupportedModelError(LoadError):
    """A sound model needs an operator or a library that this torch lacks."""


def load_failure(name: str, error: BaseException | str, path: str | None = None) -> LoadError:
    """Why torch would not load the model called `name`, from `path`, with the way out."""
    if path and is_executorch(path):
        failure = _program_failure(name, cause(error))
    else:
        failure = _load_failure(name, error, str(error) + _native_classes(str(error), path))
    failure.name = name
    return failure


def _program_failure(name: str, reason: str) -> LoadError:
    if re.search(r"(?i)not registered|not available|kernel .* not found|missing operator", reason):
        return UnsupportedModelError(
            f"{name} needs a kernel or a backend that this ExecuTorch lacks ({reason}).\n"
            "Name its library with --load-library, or use a --device whose runner has it."
        )
    return LoadError(
        f"ExecuTorch cannot load {name}: {reason}. Check that the file is whole, and that any "
        ".ptd with its weights lies beside it."
    )


def _native_classes(message: str, path: str | None) -> str:
    """torch trips over a native class that it lacks without naming it, so look in the file."""
    if path is None or "Expected GenericDict but got" not in message:
        return ""
    with open_container(path) as container:
        text = "".join(container.sources().values())
        if any(operator.startswith("prepacked::") for operator in all_operators(container)):
            return " __torch__.torch.classes.xnnpack"
    return " ".join(["", *re.findall(r"__torch__\.torch\.classes\.(?!quantized|rnn)[\w.]+", text)])


def _load_failure(name: str, error: BaseException | str, text: str) -> LoadError:
    missing = next(filter(None, (pattern.search(text) for pattern in _MISSING_OPERATORS)), None)
    if not missing:
        return LoadError(f"torch cannot load {name}: {cause(error)}.")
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
