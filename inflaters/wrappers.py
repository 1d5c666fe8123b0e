"""Values that carry an instruction on how to store them."""

import re
from dataclasses import dataclass

from inflaters.errors import InvalidTypeError

_DEFINITION = re.compile(r"^\s*def\s", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Exact:
    value: object


@dataclass(frozen=True, eq=False)
class Custom:
    value: object
    source: str  # a function, or an expression of `value`
    # Upstream's InflatableArg names its helper, and stores a value of its argument's type.
    name: str | None = None
    typed_by_place: bool = False

    @property
    def is_function(self) -> bool:
        return bool(_DEFINITION.search(self.source))


def exact(value: object) -> Exact:
    """Mark a tensor, or a container of them, to be stored bit for bit, without the size limit."""
    return Exact(value)


def custom(value: object, source: str) -> Custom:
    """Mark `value` to be stored, and turned into the argument by your TorchScript on the device.

    `source` is a function of one argument, or an expression in which `{}` stands for the value.
    """
    if not isinstance(source, str):
        raise InvalidTypeError(
            f"custom needs TorchScript as text, but got {type(source).__name__}. "
            "For a Python function, pass inspect.getsource(function)."
        )
    return Custom(value, source if _DEFINITION.search(source) else source.replace("{}", "value"))
