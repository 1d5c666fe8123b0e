"""Matches a sample's arguments to a method's parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

from inflaters.errors import InvalidTypeError
from inflaters.wrappers import Exact
from mobile_runtime.formats import Signature
from mobile_runtime.support import choices, counted


def bind(
    signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any], place: str
) -> list[Any]:
    """Return one value for each parameter, in order, from `args`, `kwargs` and the defaults."""
    parameters, names = signature.parameters, signature.names
    wanted = f"The method is {signature}."
    if len(args) > len(names):
        raise InvalidTypeError(f"Sample {place} has {counted(len(args), 'argument')}. {wanted}")
    for name in kwargs:
        if name not in names:
            raise InvalidTypeError(
                f"Sample {place} has an unknown argument {name!r}. {choices(str(name), names)}"
            )
        if name in names[: len(args)]:
            raise InvalidTypeError(f"Sample {place} has the argument {name!r} twice. {wanted}")
    values = list(args)
    for parameter in parameters[len(args) :]:
        if parameter.name in kwargs:
            values.append(kwargs[parameter.name])
        elif parameter.fallback:
            values.append(Exact(parameter.fallback()))
        else:
            raise InvalidTypeError(
                f"Sample {place} lacks the argument {parameter.name!r}. {wanted}"
            )
    return values
