"""Silences torch's deprecation warnings, and finds the cause in its long error messages."""

import contextlib
import re
import warnings
from collections.abc import Iterator

_KERNEL = re.compile(r"[Kk]ernel '([^']+)' not found|Missing operator: (?:\[\d+\] )?([\w:.]+)")
OTHER_RECIPES = (
    "Store the samples with recipes that it can run: `model-bundler add MODEL --app APP -o MODEL`, "
    "or --ops-allowed with the list of its build."
)


def torch_errors() -> tuple[type[Exception], ...]:
    """Return what a call into torch's C++ can raise. It is a function, so as to import torch late.

    A `raise` in TorchScript arrives as torch.jit.Error, which inherits only from Exception. The
    others are what the binding turns C++ exceptions into.
    """
    import torch

    return RuntimeError, ValueError, TypeError, LookupError, OverflowError, torch.jit.Error


@contextlib.contextmanager
def quiet_torch() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"(?is).*(deprecated|not supported in python)")
        warnings.filterwarnings("ignore", r"(?s).*support is experimental")
        yield


def cause(error: BaseException | str) -> str:
    """Return the line of a torch error that says what went wrong."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if not lines:
        return type(error).__name__
    if "failed in the TorchScript interpreter" in lines[0]:
        raised = [line for line in lines if re.match(r"[\w.]+(Error|Exception): ", line)]
        line = (raised or lines)[-1]
    else:
        line = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
        line = line.partition(' File "')[0]
    return line.removeprefix("RuntimeError: ").removeprefix("builtins.").rstrip(".: ")


def missing_kernel(message: str) -> str | None:
    """Return the kernel that an error of ExecuTorch says is not registered, if it says so."""
    found = _KERNEL.search(message)
    return found and (found[1] or found[2])
