"""Limits how deeply a value that was read may nest, so that later code can safely recurse."""

from typing import Any

from inflaters.errors import FormatError
from mobile_runtime.support import DEEPEST

TOO_DEEP = "It is nested too deeply. Flatten it, and set shape=."


def is_shallow(value: Any) -> bool:
    """Return whether `value` nests within the limit. One that contains itself does not."""
    level = [value]
    for _ in range(DEEPEST + 1):
        held = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not held:
            return True
        level = [
            inner
            for item in held.values()
            for inner in (item.values() if isinstance(item, dict) else item)
        ]
    return False


def shallow(value: Any) -> Any:
    if not is_shallow(value):
        raise FormatError(TOO_DEEP)
    return value
